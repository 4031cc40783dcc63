"""A text file as blocks of whole UTF-8 lines, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import SMALL_BYTES, File, for_each_file, is_visible
from daskcluster.io.readers.reader import WatchedStream

BLOCK_BYTES = 2 * 2**20
#: The longest row. Without a limit, one unclosed quote would pull the rest of a file into memory.
MAX_ROW_BYTES = 64 * 2**20
_WINDOW_BYTES = 2**16
_FETCH_BYTES = 4 * 2**20
_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
# A byte order mark is skipped only at the start of a block.
_IRREGULAR_START = re.compile(rb"[ \t\r]*\n|\xef\xbb\xbf")


def _only_member(stream: Any) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and is_visible(name.split("/"))]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, and must hold one")
    return archive.open(names[0])


#: Arrow's name for the compression of each ending. It has no codec for the last two, which Python opens.
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz", ".zip": "zip"}
_OPENERS: dict[str, Callable[[Any], Any]] = {"xz": lzma.open, "zip": _only_member}


def endings(*plain: str) -> tuple[str, ...]:
    """Return a text format's endings, and those of its compressed files."""
    return tuple(ending + compression for compression in ("", *_COMPRESSIONS) for ending in plain)


@dataclass(frozen=True)
class Text:
    """A file's text. Offsets count the bytes of its UTF-8 form."""

    file: File
    encoding: str

    @classmethod
    def of(cls, file: File, encoding: str | None) -> Text:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise DaskclusterError(
                f"`encoding` is {encoding!r}, which is no text encoding. Try utf-8, utf-16 or cp1252."
            ) from None
        return cls(file, codecs.lookup(encoding or "utf-8").name.removesuffix("-sig"))

    @property
    def divisible(self) -> bool:
        """Whether reading can start anywhere, as offsets in the text are offsets in the file."""
        return self.encoding == "utf-8" and self._suffix not in _COMPRESSIONS

    @property
    def _suffix(self) -> str:
        return "." + self.file.name.rpartition(".")[2].lower()

    def head(self, size: int, skip_rows: int | None) -> tuple[int, bytes, bool]:
        """Return the offset of the first line to read, about `size` bytes of lines, and if that is all."""
        start = sum(map(len, self._first_lines(skip_rows))) if skip_rows else 0
        with self._open(start, at_once=True) as read:
            block = read(size)
            whole = len(block) < size
            if not whole:
                block = block[: _last_line_end(block)] or next(self.blocks(start, None, size))
            _checked_utf8(block)
        if 10 * block.count(b"\0") > len(block):
            raise self._undecodable("it holds zero bytes, as UTF-16 and binary files do")
        lines = block.removeprefix(codecs.BOM_UTF8)
        return start + len(block) - len(lines), lines, whole

    def rest(self, start: int, most: int) -> bytes | None:
        """Return the text from an offset to the end, or None if that is more than `most` bytes."""
        with self._open(start, at_once=True) as read:
            block = read(most + 1)
            return _checked_utf8(block) if len(block) <= most else None

    def last_skipped(self, skip_rows: int | None) -> bytes:
        """Return the last line that is not blank among those that are skipped, or else nothing."""
        last = deque(filter(bytes.strip, self._first_lines(skip_rows or 0)), maxlen=1)
        return b"".join(last).removeprefix(codecs.BOM_UTF8)

    def _first_lines(self, count: int) -> Iterator[bytes]:
        lines = (line for block in self.blocks(0, None, _WINDOW_BYTES) for line in block.splitlines(True))
        return islice(lines, count)

    def blocks(self, start: int, stop: int | None, size: int) -> Iterator[bytes]:
        """Yield the lines between two offsets, about `size` bytes at a time."""
        with self._open(start) as read:
            rest = b""
            while fresh := read(size if stop is None else max(0, min(size, stop - start))):
                start += len(fresh)
                if end := _last_line_end(fresh):
                    yield _checked_utf8(b"".join((rest, memoryview(fresh)[:end])))
                    rest = b""
                rest += fresh[end:]
                if len(rest) > MAX_ROW_BYTES:
                    raise DaskclusterError(
                        f"{self.file.name} has a line longer than {MAX_ROW_BYTES >> 20} MiB. "
                        "Put each row on a line of its own."
                    )
            if rest:
                yield _checked_utf8(rest)

    def bounds(
        self, first: int, span: range | None, starts_row: Callable[[bytes], bool] = lambda _: True
    ) -> tuple[int, int | None]:
        """Move the ends of `span` on to the starts of rows, none before `first`.

        Neighbouring spans work out their common end alike, so each row belongs to exactly one.
        """
        if span is None:
            return first, None
        start, stop = (
            first if offset <= first else self._next_row(offset, starts_row)
            for offset in (span.start, span.stop)
        )
        return start, stop

    def _next_row(self, offset: int, starts_row: Callable[[bytes], bool]) -> int:
        if offset >= self.file.stamp.size:
            return self.file.stamp.size
        with self._open(offset) as read:
            while (window := read(_WINDOW_BYTES)) and b"\n" not in window:
                offset += len(window)
        position = nearest = window.find(b"\n") + 1
        while 0 < position < _WINDOW_BYTES // 2:
            if starts_row(window[position:]):
                return offset + position
            position = window.find(b"\n", position) + 1
        return offset + nearest

    def line_at(self, offset: int) -> int:
        """Return the number of the line at `offset`. It reads up to there, so it is only for messages."""
        return 1 + sum(block.count(b"\n") for block in self.blocks(0, offset, BLOCK_BYTES))

    @contextmanager
    def _open(self, start: int, at_once: bool = False) -> Iterator[Callable[[int], bytes]]:
        compression = _COMPRESSIONS.get(self._suffix)
        # By default a remote store fetches tens of megabytes ahead, even for a header.
        file = self.file
        with (
            io.BytesIO(file.content())
            if at_once and file.is_small
            else file.filesystem.open(file.path, "rb", block_size=_FETCH_BYTES)
        ) as raw:
            stream: Any = (watched := WatchedStream(raw))
            try:
                if compression in _OPENERS:
                    stream = _OPENERS[compression](stream)
                elif compression:
                    stream = pa.CompressedInputStream(pa.PythonFile(stream, "r"), compression)
                if self.encoding != "utf-8":
                    stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self.encoding, "utf-8")
                if start and self.divisible:
                    stream.seek(start)
                elif start:
                    stream.read(start)
                yield stream.read
            except UnicodeError as error:
                raise self._undecodable(getattr(error, "reason", str(error))) from None
            except Exception as error:
                if watched.failed or not compression or isinstance(error, DaskclusterError | MemoryError):
                    raise
                raise DaskclusterError(
                    f"{self.file.name} is not a complete {compression} file of one table ({error}). "
                    "Write it again, or leave it out."
                ) from error

    def _undecodable(self, reason: str) -> DaskclusterError:
        return DaskclusterError(
            f"{self.file.name} is not {self.encoding} text ({reason}). Set `encoding`: Excel saves "
            "Unicode text as utf-16, and CSV on Windows often as cp1252."
        )


def small_bodies(starts: Sequence[tuple[Text, int]]) -> list[bytes] | None:
    """Return small files' lines from these offsets, each with one line end, or None if they are irregular.

    No file may have a blank line or a bare carriage return, so that its line ends count its rows.
    """

    def body(item: tuple[Text, int]) -> bytes | None:
        text, start = item
        with text.file.reading():
            lines = text.rest(start, SMALL_BYTES)
        if lines is None or _IRREGULAR_START.match(lines := lines.rstrip(b"\r\n") + b"\n"):
            return None
        bare = b"\r" in lines and lines.count(b"\r") != lines.count(b"\r\n")
        return None if bare or _BLANK_LINE.search(lines) else lines

    bodies = for_each_file(body, starts, lambda item: item[0].file)
    return None if None in bodies else list(filter(None, bodies))


def blank_comments(block: bytes, comment: str | None, fill: bytes = b" ", quoted: bytes = b"(?!)") -> bytes:
    """Overwrite comments with `fill`, so that offsets hold. Matches of `quoted` are spared."""
    if comment is None or comment.encode() not in block:
        return block
    pattern = rb"(%b)|(?<![^\r\n])%b[^\r\n]*" % (quoted, re.escape(comment.encode()))
    return re.sub(pattern, lambda found: found[1] or fill * len(found[0]), block)


def slices(numbers: pa.Table, kept: pa.Table, max_rows: int) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield a block's tables, at most `max_rows` rows at a time."""
    for start in range(0, numbers.num_rows, max_rows):
        # A table without columns does not shorten a slice that runs past its end.
        length = min(max_rows, numbers.num_rows - start)
        yield numbers.slice(start, length), kept.slice(start, length)


def _last_line_end(block: bytes) -> int:
    return block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1


def _checked_utf8(block: bytes) -> bytes:
    if not block.isascii():
        block.decode()
    return block
