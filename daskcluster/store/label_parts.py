"""Streaming one task's labels into Parquet files that no reader sees yet."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.parquet as pq

from daskcluster.io.source import BATCH_BYTES
from daskcluster.store.location import Location

# A writer holds a description of each column of each row group until it closes, so files must end.
_GROUPS_PER_FILE = 16
_COLUMN_CHUNKS_PER_FILE = 16_384


@dataclass(frozen=True)
class Staging:
    """Where the tasks of one run write."""

    folder: Location
    run: str
    pattern: str = ".part-{token}-{run}.staged"

    def check_arrived(self, names: Iterable[str]) -> None:
        """Raise an error unless the folder has these files."""
        if not set(names) <= set(self.folder.names()):
            raise FileNotFoundError(
                f"Parts that the workers wrote are not in {self.folder}. Choose an output that the workers "
                "and this process share, such as a network disk or an object store."
            )

    def write(self, tables: Iterable[pa.Table], schema: pa.Schema) -> list[str]:
        """Write the rows, and return the files' names in order.

        Every attempt has names of its own, so a task that runs twice cannot disturb itself.
        """
        names = []
        per_file = max(1, min(_GROUPS_PER_FILE, _COLUMN_CHUNKS_PER_FILE // len(schema)))
        # Floats rarely repeat, and a dictionary for each of K columns would outweigh the rows.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        groups = _row_groups(tables, schema)
        for first in groups:
            names.append(self.pattern.format(token=secrets.token_hex(8), run=self.run))
            with (
                (self.folder / names[-1]).stream() as stream,
                pq.ParquetWriter(stream, schema, use_dictionary=repeating, write_page_checksum=True) as file,
            ):
                for group in chain([first], islice(groups, per_file - 1)):
                    file.write_table(group)
            # The earlier labels will be removed, so these must outlast a power cut by then.
            (self.folder / names[-1]).sync_alone()
        return names


def _row_groups(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Join small tables, as tiny input files give. No rows still make one group, to carry the schema."""
    pending, size, any_yielded = [], 0, False
    for table in tables:
        pending.append(table)
        size += table.nbytes
        if 2 * size >= BATCH_BYTES:
            yield pa.concat_tables(pending)
            pending, size, any_yielded = [], 0, True
    if pending or not any_yielded:
        yield pa.concat_tables(pending) if pending else schema.empty_table()
