"""The same jobs and faults on S3, Google Cloud Storage and Azure, through their real drivers."""

import io

import numpy as np
import pandas as pd
import pytest
import zarr

import daskcluster as dc
from daskcluster.io.opening import open_source
from daskcluster.io.options import ReadOptions
from daskcluster.jobs import stages
from daskcluster.jobs.config import JobConfig
from daskcluster.store.location import Location
from tests.support.emulated_stores import ROWS, check, failing, read


def put(store, bucket, kind, rows=ROWS):
    if kind == "zarr":
        zarr.create_array(held := {}, data=rows.to_numpy(), chunks=(100, 2))
        files = {f"rows.zarr/{name}": content.to_bytes() for name, content in held.items()}
    else:
        np.save(array := io.BytesIO(), rows.to_numpy())
        contents = {"csv": rows.to_csv(index=False).encode(), "parquet": rows.to_parquet()}
        files = {f"rows.{kind}": contents.get(kind, array.getvalue())}
    for name, content in files.items():
        store.fs.pipe_file(f"{bucket}/in/{name}", content)


@pytest.mark.parametrize("kind", ["parquet", "csv", "npy", "zarr"])
def test_a_file_reads_the_same_by_name_in_a_folder_and_by_a_glob(store, bucket, kind):
    put(store, bucket, kind)
    for path in (f"in/rows.{kind}", "in", f"i*/*.{kind}"):
        np.testing.assert_array_equal(read(f"{bucket}/{path}", store.options()), ROWS)


@pytest.mark.parametrize("path", ["in", "in/*.npy", "in/rows.npy"])
def test_a_file_that_is_replaced_by_one_as_long_is_noticed(store, bucket, path):
    put(store, bucket, "npy")
    source = open_source(f"{bucket}/{path}", options=ReadOptions(store.options()))
    source.verify()
    put(store, bucket, "npy", -ROWS)
    with pytest.raises(dc.DaskclusterError, match=r"rows\.npy was changed"):
        source.verify()


def test_a_job_keeps_its_checkpoint_model_and_labels_there(store, bucket):
    put(store, bucket, "parquet")
    places = {"data": f"{bucket}/in", "output": f"{bucket}/out", "checkpoint": f"{bucket}/steps"}
    options = store.options()
    settings = {"method": "kmeans", "k": 2, "labels": True, "report": False}
    stages.run_job(JobConfig(**places, **settings, storage_options=options))
    [folder] = store.fs.glob(f"{bucket}/out/runs/*/labels")
    labels = [pd.read_parquet(io.BytesIO(store.fs.cat(part))) for part in store.fs.glob(f"{folder}/part*")]
    model = dc.load(f"{bucket}/out", storage_options=options)
    np.testing.assert_array_equal(pd.concat(labels)["label"], model.predict(ROWS))
    assert not store.fs.find(f"{bucket}/steps")


def test_a_missing_bucket_fails_at_once_and_is_not_created(store):
    place = Location.of(f"{store.protocol}://absent/out/file", store.options())

    def stream():
        with place.stream() as file:
            file.write(b"rows")

    for use in (lambda: read(str(place), store.options()), place.parent.check_writable, stream):
        with pytest.raises((FileNotFoundError, dc.DaskclusterError), match="absent/out"):
            use()
    assert not store.fs.exists("absent")


@pytest.mark.parametrize("status", [400, 401, 403, 429, 503])
def test_a_refusal_is_retried_only_if_it_may_pass(store, bucket, status):
    with failing(store, status, lambda *_: True) as options:
        place = Location.of(f"{bucket}/in/rows.csv", options)

        def stream():
            with place.stream() as file:
                file.write(b"rows")

        uses = [place.read, place.exists, place.parent.names, place.remove, lambda: place.write(b""), stream]
        for use in (lambda: read(str(place), options), *uses):
            with pytest.raises(OSError, match=bucket.partition(":")[2]) as caught:
                use()
            check(caught.value, status)


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("kind", ["parquet", "csv", "npy", "zarr"])
def test_a_refused_download_is_not_taken_for_a_damaged_file(store, bucket, kind, status):
    def is_download(method, path):
        is_content = method == "GET" and "/in/rows." in path.partition("?")[0]
        return is_content and (store.protocol != "gs" or "alt=media" in path)

    put(store, bucket, kind)
    with failing(store, status, is_download) as options, pytest.raises(OSError, match="Cannot use") as caught:
        read(f"{bucket}/in", options)
    check(caught.value, status)


def test_only_a_refusal_that_lasts_ends_the_search_for_a_tables_log(store, bucket):
    put(store, bucket, "parquet")
    with failing(store, 403, lambda _, path: "_delta_log" in path) as options:
        np.testing.assert_array_equal(read(f"{bucket}/in", options), ROWS)
    store.fs.pipe_file(f"{bucket}/in/_delta_log/0.json", b"{}")
    with pytest.raises(dc.DaskclusterError, match="Delta Lake"):
        read(f"{bucket}/in", store.options())
    with (
        failing(store, 503, lambda _, path: "_delta_log" in path) as options,
        pytest.raises(OSError, match="_delta_log") as caught,
    ):
        read(f"{bucket}/in", options)
    check(caught.value, 503)


@pytest.mark.parametrize("ending", [b"\r", b"\n", b"\r\n", b"--"])
def test_the_emulator_keeps_the_last_bytes_of_a_file(store, bucket, ending):
    """Avro files end in random bytes, so an emulator that drops some would fail a test now and then."""
    store.fs.pipe_file(f"{bucket}/file", content := bytes(range(256)) + ending)
    assert store.fs.cat_file(f"{bucket}/file") == content
