"""The commits of a Delta Lake or Iceberg table that rewrote its files and, by its log, changed no row."""

from daskcluster.io.files.listing import table_format
from daskcluster.io.files.stores import open_store, store_errors
from daskcluster.io.options import ReadOptions
from daskcluster.io.readers import delta


def compactions(location: str, options: ReadOptions, since: int | None, until: int) -> list[tuple[int, int]]:
    """Return the versions before and after each such commit between two versions, the oldest first."""
    filesystem, path = open_store(location, options.storage_options)
    path = path.rstrip("/")
    if since is None:
        return []
    with store_errors(filesystem, path):
        if table_format(filesystem, path) == delta.NAME:
            return delta.compactions(filesystem, path, since, until)
        from daskcluster.io.readers import iceberg

        return iceberg.compactions(filesystem, path, since, until)
