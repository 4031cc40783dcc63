import pandas as pd
import pytest

from daskcluster.data.opening import open_source
from daskcluster.errors import DaskclusterError


def lay_out(root, marker):
    for path in (root / marker, file := root / "data" / "day=1" / "0.parquet"):
        path.parent.mkdir(parents=True)
        path.touch()
    pd.DataFrame({"a": [1]}).to_parquet(file)
    return file


@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")],
)
def test_a_table_s_bare_files_and_a_broken_table_are_refused(tmp_path, marker, name):
    file = lay_out(root := tmp_path / "table", marker)
    for data in (tmp_path, root, file.parent, root / "**" / "*.parquet", [file]):
        with pytest.raises(DaskclusterError, match=f"table is a table in the {name}"):
            open_source(data)


def test_another_metadata_folder_is_no_table(tmp_path):
    assert open_source(lay_out(tmp_path, "metadata/notes.txt")).length == 1
