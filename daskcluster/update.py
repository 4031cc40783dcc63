"""A whole update: reading new rows as a model's own were read, taking them in, and describing all rows."""

from dataclasses import dataclass
from typing import Any

from daskcluster.engine.progress import Listener
from daskcluster.engine.rows import Rows
from daskcluster.io.options import ReadOptions
from daskcluster.methods.method import Method
from daskcluster.model.base import Model


@dataclass(frozen=True)
class Update:
    """The step from a model to the model of its rows and some new ones."""

    method: Method  #: with the options as they are now, `forget` among them
    earlier: Model
    least_id: int = 0  #: no new cluster gets a lower id

    def obstacle(self) -> str | None:
        """Return why the model cannot take in more rows, if it cannot."""
        raise NotImplementedError

    def load(self, data: Any, options: ReadOptions, listener: Listener | None, weights: Any = None) -> Rows:
        """Read the new rows by the model's schema, with any new levels added to it."""
        raise NotImplementedError

    def fit(self, rows: Rows) -> Model:
        """Return the model of all rows so far, with its drift and the figures of those rows."""
        raise NotImplementedError
