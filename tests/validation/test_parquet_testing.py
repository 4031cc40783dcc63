"""Apache's files from many Parquet writers, against pyarrow's own reading of them."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from daskcluster.errors import DaskclusterError
from daskcluster.io.opening import open_source
from tests.support.expectations import allow_warnings

FILES = sorted(Path(os.environ.get("DASKCLUSTER_DATA", ""), "parquet-testing").glob("*.parquet"))


def is_number(kind):
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def read(path, columns=None):
    with allow_warnings("Left out columns"):
        source = open_source(path, columns=columns)
    blocks = [batch.values for part in source.parts for batch in part.batches()]
    return source.columns, np.concatenate([np.empty((0, len(source.columns))), *blocks])


def check_vectors(path, table, names, columns):
    blocks = []
    for name in names:
        rows = table[name].to_pylist()
        widths = {len(row) for row in rows if row is not None}
        if len(widths) != 1 or widths == {0}:
            with pytest.raises(DaskclusterError, match=f"'{name}' of .*{path.name} .*vector"):
                read(path, columns)
            return
        blocks.append(np.array([row or [None] * max(widths) for row in rows], float))
    assert_array_equal(read(path, columns)[1], np.hstack(blocks))


def test_the_files_are_there():
    assert FILES


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_values_are_pyarrows(path):
    table = pq.ParquetFile(path).read()
    numbers = tuple(field.name for field in table.schema if is_number(field.type))
    lists = [f.name for f in table.schema if pa.types.is_list(f.type) and is_number(f.type.value_type)]
    for name in lists:
        check_vectors(path, table, [name], [name])
    if numbers:
        names, values = read(path)
        assert names == numbers
        expected = [table[name].cast(pa.float64(), safe=False).to_numpy() for name in numbers]
        assert_array_equal(values, np.column_stack(expected))
    elif lists:
        check_vectors(path, table, lists, None)
    else:
        with pytest.raises(DaskclusterError, match=f"no numeric column in .*{path.name}"):
            read(path)
