import pickle
import sys

import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from daskcluster.errors import DaskclusterError
from daskcluster.io import planning
from daskcluster.io.opening import open_source

X = np.arange(120).reshape(40, 3)


def save(folder, array, kind, name="a"):
    if kind == "npy":
        np.save(path := folder / f"{name}.npy", array)
    else:
        chunks = (7, 2)[: array.ndim]
        zarr.create_array(path := folder / name, data=array, chunks=chunks, zarr_format=int(kind[-1]))
    return path


@pytest.mark.parametrize("kind", ["npy", "zarr2", "zarr3"])
@pytest.mark.parametrize("array", [X, np.asfortranarray(X, ">f4"), X[:, 0].astype("f2"), X > 50])
def test_arrays_are_read_in_bounded_parts(tmp_path, load, monkeypatch, kind, array):
    monkeypatch.setattr(planning, "PART_BYTES", 100)
    monkeypatch.setattr(planning, "BATCH_BYTES", 72)
    result = load(save(tmp_path, array, kind), parallelism=2)
    assert_array_equal(result.values, array.reshape(40, -1))
    assert result.source.dtype == (np.float32 if array.dtype.kind == "f" else np.float64)
    assert not result.source.named
    assert len(result.source.parts) > 1
    assert max(batch.values.nbytes for batch in result.batches) <= 72


@pytest.mark.parametrize("kind", ["npy", "zarr3"])
def test_a_folder_of_arrays(tmp_path, load, kind):
    save(tmp_path, X[:15], kind, "2")
    save(tmp_path, X[15:], kind, "10")
    result = load(tmp_path, columns=[-1, 0], weights="x1", keep=[0])
    assert_array_equal(np.c_[result.values, result.weights, result.kept["x0"]], X[:, [2, 0, 1, 0]])
    save(tmp_path, X[:, :2], kind, "11")
    with pytest.raises(DaskclusterError, match=r"11(\.npy)? has 2 columns"):
        open_source(tmp_path, columns=[0])


@pytest.mark.parametrize("kind", ["npy", "zarr3"])
def test_another_store(tmp_path, load, kind):
    path = save(tmp_path, X, kind)
    fsspec.filesystem("memory").put(str(path), url := f"memory://{tmp_path.name}/{path.name}", recursive=True)
    assert_array_equal(next(pickle.loads(pickle.dumps(open_source(url).parts[0])).batches()).values, X)


@pytest.mark.parametrize(
    ("array", "message"),
    [(X.astype(object), "holds object"), (X * 1j, "complex"), (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)")],
)
def test_unusable_arrays(tmp_path, array, message):
    with pytest.raises(DaskclusterError, match=message):
        open_source(save(tmp_path, array, "npy"))


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:40], lambda b: b[:-1], lambda b: b + b])
def test_a_damaged_npy_is_named(tmp_path, damage):
    path = save(tmp_path, X, "npy")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DaskclusterError, match=r"a\.npy"):
        open_source(path)


def test_a_changed_or_damaged_chunk_is_noticed(tmp_path, load):
    source = open_source(path := save(tmp_path, X, "zarr3"))
    source.verify()
    (path / "c" / "1" / "0").write_bytes(b"damaged")
    with pytest.raises(DaskclusterError, match="was changed"):
        source.verify()
    with pytest.raises(DaskclusterError, match="not readable as Zarr"):
        load(path)


def test_a_group_lists_its_arrays(tmp_path, load):
    zarr.open_group(path := tmp_path / "g.zarr").create_array("points", data=X)
    with pytest.raises(DaskclusterError, match="group, which holds points"):
        open_source(path)
    assert_array_equal(load(path / "points").values, X)


def test_without_the_zarr_package(tmp_path, monkeypatch):
    path = save(tmp_path, X, "zarr3")
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(DaskclusterError, match=r"daskcluster\[zarr\]"):
        open_source(path)
