"""A store in memory that wants a token, and drops the connection when a run is first written to it."""

from fsspec.implementations.memory import MemoryFileSystem

TOKEN = "hunter2-from-a-block"


class FlakyStore(MemoryFileSystem):
    protocol = "flaky"
    dropped = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def pipe_file(self, path, value, **options):
        if self.storage_options.get("token") != TOKEN:
            raise PermissionError(f"refused {self.storage_options}")
        if "/runs/" in path and not FlakyStore.dropped:
            FlakyStore.dropped = True
            raise ConnectionResetError(f"reset while sending {self.storage_options}")
        return super().pipe_file(path, value, **options)
