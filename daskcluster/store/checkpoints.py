"""A fit's checkpoint: the result of each pass and each round of search, filed under the step's digest.

A fit is a function of its seed and of those results. Run again, it takes the same steps, so it races through
the stored ones and carries on from there, whichever algorithm it is. It is only a cache: the digests cover
this package's code, so after an upgrade the steps are done again.

Results give rows away in many forms: the worst-explained rows of a pass, medoids, or the mean of a component
that has one row. So each is encrypted, under a key that is stored nowhere and follows from the input's rows.
Only someone who has the input can read the checkpoint.
"""

from __future__ import annotations

import hashlib
import logging
import re
import secrets
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from daskcluster.store.location import Location, is_draft
from daskcluster.store.packing import fingerprint, pack, unpack

if TYPE_CHECKING:
    from daskcluster.engine.rows import Rows

logger = logging.getLogger("daskcluster")

#: The folder of checkpoints in a job's output.
CHECKPOINTS = "checkpoints"
_STEP = re.compile(r"[0-9a-f]{32}\.npz")
# Whoever would work out the keys must know all of so many rows, from all over the input.
_KEY_ROWS = 1024
_NONCE_BYTES = 12


@cache
def _source_digest() -> str:
    """Return a digest of this package's Python files."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


class Checkpoint:
    """Stores a fit's steps under `root`, where only a job with the same `identity` finds them.

    It implements `engine.rows.Memo`.
    """

    def __init__(self, root: Location, identity: str, rows: Rows | None = None) -> None:
        """The encryption keys are derived from `rows`. A checkpoint that is only discarded needs none."""
        self._folder = root / f"v1-{identity}"
        self._stored = set(filter(_STEP.fullmatch, self._folder.names()))
        self._secret = fingerprint(rows and rows.sample(_KEY_ROWS, np.random.default_rng(0)))
        self._writable = True

    @property
    def n_steps(self) -> int:
        """The number of steps that an earlier run left."""
        return len(self._stored)

    def digest(self, value: Any) -> str:
        """Return a short digest that stands for a large value in later steps."""
        return fingerprint(value)

    def remember(self, step: Any, compute: Callable[[], Any]) -> Any:
        """Return the stored result of `step`, or else compute it and store it."""
        key = fingerprint([self._secret, _source_digest(), step])
        name, cipher = f"{fingerprint(key)}.npz", AESGCM(bytes.fromhex(key))
        if name in self._stored and (content := (self._folder / name).read()):
            # A damaged step is noticed by its checksums, and is done again.
            with suppress(zipfile.BadZipFile, InvalidTag, EOFError, ValueError, KeyError, TypeError):
                nonce, encrypted = (part.tobytes() for part in unpack(content))
                return unpack(cipher.decrypt(nonce, encrypted, None))
        value = compute()
        self._store(name, cipher, value)
        return value

    def discard(self) -> None:
        """Remove the steps, once their job's model is published. A user's files and folders stay."""
        with suppress(OSError):
            for name in self._folder.names():
                if _STEP.fullmatch(name) or is_draft(name):
                    (self._folder / name).remove()
            self._folder.remove_if_empty()
            if self._folder.parent.path.endswith(f"/{CHECKPOINTS}"):
                self._folder.parent.remove_if_empty()

    def _store(self, name: str, cipher: AESGCM, value: Any) -> None:
        if not self._writable:
            return
        try:
            nonce = secrets.token_bytes(_NONCE_BYTES)
            parts = [
                np.frombuffer(part, np.uint8) for part in (nonce, cipher.encrypt(nonce, pack(value), None))
            ]
            self._folder.make_folder()
            (self._folder / name).write(pack(parts))
        except (OSError, OverflowError) as error:
            self._writable = False
            logger.warning(
                "The fit goes on without checkpoints, as %s cannot take them: %s", self._folder, error
            )
