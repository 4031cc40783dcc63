"""`to_sql` on real tables: its agreement with `predict`, its size, and its time on DuckDB and PostgreSQL.

Each model is fitted to at most 3,000 rows, and labels all of them. SQL_ROWS sets a limit on those.
"""

import os

import numpy as np

from benchmarks.harness import against, header, row, timed
from daskcluster import DaskclusterError
from tests.support import databases
from tests.support.warehouse_tables import BUSINESS, at_most, fitted_models, read_table

NEEDS = "."
TARGET = 0.999


def run(folder):
    names = [*BUSINESS, *sorted(path.stem for path in folder.glob("*labelled/*.parquet"))]
    titles = [f"{engine} {figure}" for engine in ("DuckDB", "PostgreSQL") for figure in ("s", "agreement")]
    header("SQL, on one thread", "Table", "Rows", "Method", "kB", "Writing s", *titles)
    agreements = []
    with databases.postgres() as server:
        engines = databases.DuckDB(), server
        for name in names:
            table = read_table(folder, name)
            frame = at_most(table, int(os.environ.get("SQL_ROWS", len(table))), seed=1)
            for engine in engines:
                engine.load("rows", frame.assign(place=np.arange(len(frame))))
            for method, model in fitted_models(at_most(table, 3000, seed=0)):
                try:
                    timed(model.to_sql, "rows")
                except DaskclusterError as error:
                    row(name, f"{len(frame):,}", method, f"refused: {str(error).partition('. ')[0]}")
                    continue
                expected, cells = np.asarray(timed(model.predict, frame)[1]), []
                for engine in engines:
                    writing, query = timed(model.to_sql, "rows", engine.dialect, "place")
                    seconds, found = timed(engine.run, query)
                    agreements.append(np.mean(found.sort_values("place")["label"].to_numpy() == expected))
                    cells += [seconds, f"{agreements[-1]:.3%}"]
                row(name, f"{len(frame):,}", method, len(query) // 1000, writing, *cells)
    least = min(agreements)
    print(f"\nThe least of {len(agreements)} agreements is {least:.3%}. {against('99.9%', least >= TARGET)}.")
