"""Small Delta Lake and Iceberg tables, written by their own libraries."""

import datetime as dt

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import DoubleType


def day(number, n=40):
    ids = 100 * number + np.arange(n)
    site = ["a b/c%", "Zürich", None][number % 3]
    at = [dt.datetime(2026, 1, number, 12, 0, 0, 999)] * n
    columns = {"id": ids, "x": ids % 2 * 10 + np.sin(ids), "y": np.cos(ids), "at": at}
    return pa.table(columns | {"day": [number] * n, "site": pa.array([site] * n, pa.string())})


class Delta:
    def __init__(self, folder):
        self.path = str(folder / "a table")

    def append(self, rows):
        write_deltalake(self.path, rows, mode="append", partition_by=["day", "site"], schema_mode="merge")
        return DeltaTable(self.path).version()

    def delete(self, condition):
        DeltaTable(self.path).delete(condition)

    def add_column(self, rows):
        self.append(rows)


class Iceberg:
    def __init__(self, folder, properties=()):
        catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        catalog.create_namespace("lake")
        self.table = catalog.create_table("lake.events", day(1).schema, properties=dict(properties))
        with self.table.update_spec() as spec:
            spec.add_identity("day")
        self.path = self.table.location().removeprefix("file://")

    def append(self, rows):
        self.table.append(rows)
        return self.table.current_snapshot().snapshot_id

    def delete(self, condition):
        self.table.delete(condition)

    def add_column(self, rows):
        with self.table.update_schema() as schema:
            schema.add_column("z", DoubleType())
        self.append(rows)
