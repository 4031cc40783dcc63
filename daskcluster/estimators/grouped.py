"""The fitted models of all groups of one input, as a mapping from keys to estimators."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd

import daskcluster
from daskcluster.describe import group_page, group_tables
from daskcluster.describe.outliers import outlier_function
from daskcluster.errors import DaskclusterError
from daskcluster.estimators.registry import ESTIMATORS, AnyEstimator, estimator_of
from daskcluster.io.options import ReadOptions, StorageOptions
from daskcluster.methods.method import Predictor
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.methods.names import ClusterNames, checked_names, named
from daskcluster.methods.registry import METHODS
from daskcluster.methods.router import Chooser
from daskcluster.methods.routing import RoutedInput, probability_chooser
from daskcluster.model.groups import GroupedModel
from daskcluster.model.keys import Key, key_text, shown_key
from daskcluster.store.member_files import packed_members
from daskcluster.store.model_files import to_files, write_model
from daskcluster.wording import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GroupedModels(Mapping[Any, AnyEstimator]):
    """A fitted model for each group of rows, which `daskcluster.fit` returns when it is given `by`.

    It is a read-only mapping. A key is text, or a tuple of texts if there are several key columns, and a
    number, a date or a boolean finds its group too. Each look-up gives a new estimator of the fit's method,
    so changing one leaves the mapping as it is. A group that has no model raises a KeyError that says why.

    Every method that takes data needs the key columns in it, and the read options of `daskcluster.read`
    apply. A row whose group has no model, or whose key has a gap, gets the label -1 or the score NaN, and
    one warning counts such rows.

    Examples:
        >>> import daskcluster as dc
        >>> baskets = [5, 6, 60, 61] * 10 + [40, 41, 400, 401] * 10
        >>> sales = {"store": ["007"] * 40 + ["12"] * 40, "basket": baskets}
        >>> models = dc.fit(sales, 2, method="kmeans", init=[[0], [90]], by="store")
        >>> list(models)
        ['007', '12']
        >>> models[12].cluster_centers_.ravel()
        array([ 40.5, 400.5])
        >>> models.predict({"store": ["007", "12"], "basket": [52, 52]})
        array([1, 0])
    """

    def __init__(self, model: GroupedModel) -> None:
        self._model = model

    def __getitem__(self, key: Any) -> AnyEstimator:
        return estimator_of(self._model.members[self._model.member_key(key)])

    def __contains__(self, key: object) -> bool:
        return self._model.has_member(key)

    def __iter__(self) -> Iterator[str | Key]:
        return map(shown_key, self._model.members)

    def __len__(self) -> int:
        return len(self._model.members)

    # Estimators are equal only to themselves, so a mapping's comparison would open them all for nothing.
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def by(self) -> tuple[str, ...]:
        """The names of the key columns."""
        return self._model.by

    @property
    def groups_(self) -> pd.DataFrame:
        """A row for each group that the fit saw: its `rows`, `k` and scores, or the `reason` for no model."""
        return group_tables.groups_frame(self._model)

    @property
    def cluster_ids_(self) -> np.ndarray:
        """The labels that any group has, in the order of the columns of `predict_proba`."""
        return self._model.cluster_ids

    @property
    def cluster_names_(self) -> dict[Any, dict[int, str]]:
        """The names by cluster id, for each group that has any."""
        model = self._model
        outlines = ((key, model.outline(key)) for key in model.members if model.common.longest_name)
        pairs = ((key, zip(own["cluster"], own["name"], strict=True)) for key, own in outlines)
        names = ((key, {cluster: name for cluster, name in own if name}) for key, own in pairs)
        return {shown_key(key): own for key, own in names if own}

    @property
    def drift_(self) -> pd.DataFrame:
        """The groups' drift tables below each other, after a fit with `previous`."""
        return group_tables.stacked_table(self._model, "drift")

    @property
    def n_passes_(self) -> int:
        """How often the fit went through all rows."""
        return self._model.provenance.n_passes

    def predict(self, X: Any, **read_options: Any) -> Any:
        """Return each row's cluster among those of its own group, or -1. It reads `X` once.

        In-memory input gives a NumPy array, and a path or a Dask collection gives a lazy Dask array. The same
        label means different clusters in different groups.
        """
        return self._map(X, Predictor.labeller, read_options)

    def predict_proba(self, X: Any, **read_options: Any) -> Any:
        """Return each row's probability of each of `cluster_ids_`, and then of any noise, under a mixture.

        An id that a row's group lacks has the probability 0.
        """
        self._need_density("probabilities")
        return self._map(X, probability_chooser(self._model), read_options)

    def score_samples(self, X: Any, **read_options: Any) -> Any:
        """Return each row's log-density under the mixture of its group."""
        self._need_density("density")
        return self._map(X, Predictor.density_function, read_options)

    def outlier_score(self, X: Any, **read_options: Any) -> Any:
        """Return the share of its group's fitted rows that are less odd than each row, from 0 to 1."""
        return self._map(X, outlier_function, read_options, whole=True)

    def summary(self, keys: Any = None) -> pd.DataFrame:
        """Return the groups' summaries below each other, with a row for each cluster of each group.

        Args:
            keys: A key, or a list of keys. By default, all groups that have a model.

        Returns:
            The columns of an estimator's `summary`, indexed by the key columns and `cluster`. A column or a
            level that a group's model lacks has gaps in that group's rows.
        """
        model = self._model
        if keys is None:
            return group_tables.grouped_summary(model, model.members)
        several = isinstance(keys, list | set | pd.Index | pd.Series | np.ndarray)
        return group_tables.grouped_summary(model, map(model.member_key, keys if several else [keys]))

    def named(self, names: Mapping[Any, ClusterNames]) -> GroupedModels:
        """Return a copy in which some groups' clusters have names, as an estimator's `named` gives them.

        Args:
            names: For some of the keys, any text for some of that group's cluster ids.

        Raises:
            KeyError: A key has no model.
            DaskclusterError: An id is not one of the group's, or a name is blank or is not text.
        """
        if not (hasattr(names, "items") and all(hasattr(own, "items") for _, own in names.items())):
            raise DaskclusterError(
                'Each group has its own ids, so give the names by key, as in {"north": {0: "families"}}.'
            )
        model, changed = self._model, {}
        for given, own in names.items():
            key = model.member_key(given)
            try:
                changed[key] = named(model.members[key], checked_names(own))
            except DaskclusterError as error:
                raise DaskclusterError(f"In the group {key_text(key)}: {error}") from None
        return GroupedModels(replace(model, members=packed_members(model.members).changed(changed)))

    def plot(self, kind: str = "groups") -> Figure:
        """Draw one of the report's pictures. `models[key].plot()` draws one group's own.

        Args:
            kind: "groups" for their sizes and K, "likeness" for a map on which like groups lie together, or
                "clusters" for the clusters' centres side by side.
        """
        return group_page.plot(self._model, kind)

    def save(
        self, path: str | os.PathLike[str], *, report: bool = True, storage_options: StorageOptions = None
    ) -> None:
        """Write all groups to one folder that `daskcluster.load` opens, and by default their report.html."""
        model = replace(self._model, members=packed_members(self._model.members))
        folder = write_model(model, path, storage_options, report)
        if report:
            group_page.write_any_report(model, folder)

    def partial_fit(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, since a grouped model is refitted and not updated."""
        raise DaskclusterError(
            "A grouped model cannot be updated. Fit again to all rows with `previous`, which keeps each "
            "group's ids and names. Or update one group's own estimator: models[key].partial_fit(rows)."
        )

    def get_model(self) -> GroupedModel:
        """Return the fit as immutable data, which only `set_model` should rely on."""
        return self._model

    def set_model(self, model: GroupedModel) -> Self:
        """Take on a model."""
        self._model = model
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        kind = "GroupedModels" if type(self) is GroupedModels else type(self)
        state = {name: value for name, value in vars(self).items() if name != "_model"}
        return daskcluster.unpickle, (kind, state, to_files(self._model))

    def __repr__(self) -> str:
        model = self._model
        by = model.by[0] if len(model.by) == 1 else list(model.by)
        skipped = f", {n:,} skipped" if (n := len(model.keys) - len(self)) else ""
        kind = ESTIMATORS[model.method].__name__
        return f"<GroupedModels by {by!r}: {kind} for {count(len(self), 'group')}{skipped}>"

    def _repr_html_(self) -> str:
        return group_page.summary_html(self._model)

    def _need_density(self, what: str) -> None:
        if not issubclass(METHODS[method := self._model.method], DensityMethod):
            raise DaskclusterError(
                f"A {method} model has no {what}. Use predict, or the method auto, gmm or student."
            )

    def _map(self, data: Any, choose: Chooser, read_options: dict[str, Any], whole: bool = False) -> Any:
        return RoutedInput.open(self._model, data, options=ReadOptions.of(read_options)).map(choose, whole)
