"""A Delta table gets right labels, or is refused with none of its files changed."""

import datetime
import decimal
import json
import uuid
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import daskcluster as dc
from daskcluster.jobs.config import PredictConfig
from daskcluster.jobs.prediction import run_prediction

ROWS = {"a": [0.0, 10.0], "b": [0.0, 10.0]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    dc.KMeans(2, random_state=0).fit(pd.DataFrame(ROWS)).save(folder, report=False)
    return folder


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()

    def predict(keys=(1, 2), file="rows", **settings):
        pq.write_table(pa.table(ROWS | {"id": keys}), f"in/{file}.parquet")
        job = {"model": model, "data": "in", "output": "labels", "keep": "id", "format": "delta"}
        return run_prediction(PredictConfig(**job | settings))

    return predict


def files():
    return {path: path.read_bytes() for path in Path("labels").rglob("*") if path.is_file()}


def read():
    return DeltaTable("labels").to_pyarrow_table().sort_by("id").to_pydict()


def alter(properties=None, column=None, writer=2, reader=1, features=None):
    """Commit new metadata and a new protocol, as an engine with more features than `deltalake` would."""
    logs = sorted(Path("labels/_delta_log").glob("*.json"))
    actions = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    metadata = [action["metaData"] for action in actions if "metaData" in action][-1]
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0] |= column or {}
    if (properties or {}).get("delta.columnMapping.mode"):
        for number, field in enumerate(schema["fields"], 1):
            field["metadata"] = {
                "delta.columnMapping.id": number,
                "delta.columnMapping.physicalName": field["name"],
            }
    metadata |= {"configuration": properties or {}, "schemaString": json.dumps(schema)}
    protocol = {"minReaderVersion": reader, "minWriterVersion": 7 if features else writer}
    protocol |= {"writerFeatures": features} if features else {}
    protocol |= {"readerFeatures": features} if reader == 3 else {}
    lines = [json.dumps(action) for action in ({"protocol": protocol}, {"metaData": metadata})]
    logs[-1].with_name(f"{len(logs):020d}.json").write_text("\n".join(lines))


def rewrite(change=lambda table: table, **settings):
    rows = change(DeltaTable("labels").to_pyarrow_table())
    write_deltalake("labels", rows, mode="overwrite", schema_mode="overwrite", **settings)


REFUSED = {
    "partition column 'label'": lambda: rewrite(partition_by="label"),
    "column 'note'": lambda: rewrite(lambda table: table.append_column("note", [["x", "y"]])),
    "delta.constraints.small": lambda: DeltaTable("labels").alter.add_constraint({"small": "id < 3"}),
    "delta.appendOnly": lambda: DeltaTable("labels").alter.set_table_properties({"delta.appendOnly": "true"}),
    "delta.columnMapping.mode": lambda: alter({"delta.columnMapping.mode": "name"}, writer=5, reader=2),
    "delta.universalFormat": lambda: alter({"delta.universalFormat.enabledFormats": "iceberg"}),
    "NOT NULL": lambda: alter(column={"nullable": False}),
    "delta.invariants": lambda: alter(
        column={"metadata": {"delta.invariants": json.dumps({"expression": {"expression": "id < 3"}})}}
    ),
    "delta.generationExpression": lambda: alter(
        column={"metadata": {"delta.generationExpression": "label + 1"}}, writer=4
    ),
    "delta.identity": lambda: alter(
        column={"metadata": {"delta.identity.start": 1, "delta.identity.step": 1}}, writer=6
    ),
    "deletionVectors": lambda: alter(features=["deletionVectors"], reader=3),
    "rowTracking": lambda: alter(features=["rowTracking"]),
    "notInventedYet": lambda: alter(features=["notInventedYet"]),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_table_that_asks_for_more_than_plain_files_is_refused_and_unchanged(fault, predict):
    predict()
    REFUSED[fault]()
    before = files()
    for incremental in (False, True):
        with pytest.raises(dc.DaskclusterError, match=fault):
            predict((3, 4), incremental=incremental)
    assert files() == before


def test_a_user_s_table_in_the_folder_of_a_failed_run_is_refused(predict):
    Path("labels/_daskcluster").mkdir(parents=True)
    write_deltalake("labels", pa.table({"id": [9]}))
    with pytest.raises(dc.DaskclusterError, match="another program's column 'id'"):
        predict()
    assert read() == {"id": [9]}


def test_tuning_comments_and_features_that_are_off_are_kept(predict):
    predict()
    labels = read()["label"]
    properties = {"delta.appendOnly": "false", "delta.logRetentionDuration": "interval 9 days", "team": "a"}
    alter(properties, {"metadata": {"comment": "The key"}}, features=["appendOnly", "invariants"])
    predict((3, 4), keep="id,a")
    table = DeltaTable("labels")
    assert read() == {"id": [3, 4], "a": ROWS["a"], "label": labels}
    assert table.metadata().configuration == properties
    assert table.schema().fields[0].metadata == {"comment": "The key"}


def test_a_change_data_feed_shows_each_run_s_rows(predict):
    predict()
    DeltaTable("labels").alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    predict((3, 4))
    predict((5, 6), "more", incremental=True)
    predict((7, 8), "more", incremental=True)
    changes = pa.table(DeltaTable("labels").load_cdf(starting_version=2).read_all()).to_pandas()
    signs = changes["_change_type"].map({"insert": 1, "delete": -1}).groupby(changes["id"]).sum()
    assert signs.to_dict() == {1: -1, 2: -1, 3: 1, 4: 1, 5: 0, 6: 0, 7: 1, 8: 1}
    assert read()["id"] == [3, 4, 7, 8]


UUIDS = pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid())


@pytest.mark.parametrize(
    "keys",
    [
        UUIDS,
        pa.StructArray.from_arrays([UUIDS], ["inner"]),
        pa.array([1, 2], pa.duration("s")),
        pa.array([1, 2], pa.time64("us")),
        pa.array([decimal.Decimal(1), decimal.Decimal(2)], pa.decimal256(50)),
    ],
    ids=lambda keys: str(keys.type),
)
def test_a_key_whose_type_delta_lacks_is_refused_before_any_file(keys, predict):
    with pytest.raises(dc.DaskclusterError, match="'id' cannot be kept in a Delta table"):
        predict(keys)
    assert files() == {}


def test_keys_in_other_layouts_are_read_back_as_they_were(model, tmp_path):
    days, tenths = [datetime.date(9999, 12, 31), None], [decimal.Decimal("0.1"), None]
    keys = {
        "fixed": pa.array([b"ab", None], pa.binary(2)),
        "view": pa.array(["é", None], pa.string_view()),
        "large": pa.array([b"x", None], pa.large_binary()),
        "half": pa.array([0.5, None]).cast(pa.float16()),
        "day": pa.array(days, pa.date64()),
        "narrow": pa.array(tenths, pa.decimal32(3, 1)),
        "wide": pa.array(tenths, pa.decimal256(30, 1)),
        "huge": pa.array([2**64 - 1, None], pa.uint64()),
        "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.uint8())),
    }
    pq.write_table(pa.table(ROWS | keys), tmp_path / "rows.parquet")
    job = {
        "model": model,
        "data": tmp_path / "rows.parquet",
        "output": tmp_path / "labels",
        "format": "delta",
    }
    for _ in range(2):
        run_prediction(PredictConfig(keep=list(keys), **job))
    found = DeltaTable(tmp_path / "labels").to_pyarrow_table().drop_columns("label")
    assert found.to_pydict() == pa.table(keys).to_pydict()
