"""Real DuckDB and a real PostgreSQL server, into which a frame is loaded and on which a query is run."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

_POSTGRES_TYPES = {
    "bool": "boolean",
    "float": "real",
    "double": "float8",
    "int": "bigint",
    "uint": "bigint",
    "decimal": "numeric",
    "duration": "interval",
    "timestamp": "timestamp",
    "date": "date",
    "list<item: float>": "real[]",
    "list": "float8[]",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def as_arrow(frame):
    return frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)


class Database:
    dialect: str

    def labels(self, model, frame, **options):
        """The labels that the model's query gives the rows, in their order, with NaN for NULL."""
        table = as_arrow(frame)
        self.load("some rows", table.append_column("row number", pa.array(np.arange(len(table)))))
        found = self.run(model.to_sql("some rows", self.dialect, "row number", **options))
        assert sorted(found["row number"]) == list(range(len(table)))
        return found.sort_values("row number")["label"].to_numpy(float, na_value=np.nan)

    def run(self, query):
        cursor = self.connection.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


class DuckDB(Database):
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})

    def load(self, name, frame):
        self.connection.register("loaded", as_arrow(frame))
        self.connection.execute(f"CREATE OR REPLACE TABLE {quoted(name)} AS FROM loaded")


class Postgres(Database):
    dialect = "postgres"

    def __init__(self, connection):
        self.connection = connection

    def load(self, name, frame):
        table = as_arrow(frame)
        columns = ", ".join(f"{quoted(field.name)} {_postgres_type(field.type)}" for field in table.schema)
        self.connection.execute(f"DROP TABLE IF EXISTS {quoted(name)}")
        self.connection.execute(f"CREATE TABLE {quoted(name)} ({columns})")
        with self.connection.cursor().copy(f"COPY {quoted(name)} FROM STDIN") as copy:
            for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
                copy.write_row(row)


def _postgres_type(kind):
    return next((own for start, own in _POSTGRES_TYPES.items() if str(kind).startswith(start)), "text")


def postgres_programs():
    """The folder of the server's programs, or None where it is not installed."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).parent for path in found if path), None)


@contextmanager
def postgres():
    """Run a server with its default planner, which listens only on a socket in a private folder."""
    import psycopg

    programs, user = postgres_programs(), "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="daskcluster-postgres-") as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--no-sync", "--auth=trust", "--username=tester", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-F -p 5432 -k {folder} -c listen_addresses=")
        try:
            with psycopg.connect(
                host=folder, hostaddr="", port=5432, user="tester", dbname="postgres", autocommit=True
            ) as connection:
                yield Postgres(connection)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
