import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem

from daskcluster.errors import DaskclusterError
from daskcluster.io.opening import open_source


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


@pytest.fixture
def bar(monkeypatch):
    """Forbid the listing of folders of some name. The root user is not stopped by a folder's mode."""
    real = LocalFileSystem.ls

    def bar(name):
        def ls(self, path, *arguments, **options):
            if path.endswith(f"/{name}") and self.isdir(path):
                raise PermissionError(13, "Permission denied", path)
            return real(self, path, *arguments, **options)

        monkeypatch.setattr(LocalFileSystem, "ls", ls)

    return bar


def test_a_folder_whose_metadata_may_not_be_listed_is_refused(tmp_path, bar):
    file = lay_out(root := tmp_path / "table", "metadata/v1.metadata.json")
    bar("metadata")
    for data in (tmp_path, root, root / "data", root / "**" / "*.parquet", [file]):
        with pytest.raises((DaskclusterError, PermissionError), match="metadata"):
            open_source(data)
    assert open_source((root / "data").rename(root / "exports")).length == 1


def test_a_partition_that_may_not_be_listed_is_not_passed_over(tmp_path, bar):
    lay_out(tmp_path, "data/day=2/0.parquet")
    bar("day=2")
    with pytest.raises(PermissionError, match="day=2"):
        open_source(tmp_path)
