"""Keeping a job's output apart from its input."""

import os
from collections.abc import Sequence

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import is_visible
from daskcluster.io.options import StorageOptions
from daskcluster.io.source import Source
from daskcluster.store.location import Location


def refuse_output_in_input(folder: Location, data: Sequence[str], options: StorageOptions) -> None:
    for place in data:
        inner, outer = (_resolved(str(location)) for location in (folder, Location.of(place, options)))
        if inner.startswith(outer) and is_visible(inner.removeprefix(outer).split("/")):
            raise DaskclusterError(
                f"The output {folder} is the input or lies inside it, so its files would be read as data. "
                "Choose a folder outside the input."
            )


def refuse_input_in_output(source: Source, folder: Location) -> None:
    """Earlier labels with kept columns are valid input, and a glob or a link may lead to them."""
    inside = _resolved(str(folder))
    for stamp in source.files:
        if _resolved(stamp.path).startswith(inside):
            raise DaskclusterError(
                f"The output {folder} holds the input {stamp.path}, which the labels would replace. "
                "Choose another output."
            )


def _resolved(name: str) -> str:
    return (name if "://" in name else os.path.realpath(name)).rstrip("/") + "/"
