"""A model for each group of rows that share their values in some columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from daskcluster.model.base import Model, Provenance
from daskcluster.model.keys import Key


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupedModel:
    """The models of all groups of one input."""

    method: str
    by: tuple[str, ...]
    parameters: Mapping[str, Any]  #: the options that all groups were fitted with
    #: In the order of the keys. It may build each model when asked, so that many take little memory.
    members: Mapping[Key, Model]
    #: The columns of a table with a row for each group that was seen, whether or not it has a model.
    groups: Mapping[str, list[Any]]
    provenance: Provenance  #: of the whole input
    warnings: tuple[str, ...] = ()
