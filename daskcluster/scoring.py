"""Scoring rows with a stored model, with NumPy as the only dependency."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from daskcluster.errors import DaskclusterError, warn
from daskcluster.model import document
from daskcluster.model.base import Model
from daskcluster.model.classes import ClassRule
from daskcluster.model.groups import FILES, GroupedModel, is_grouped, member_keys, staged_name
from daskcluster.model.keyed_requests import split_request
from daskcluster.model.keys import Key, shown_key
from daskcluster.model.members import (
    MEMBERS,
    ODDNESS,
    Common,
    Members,
    Section,
    check_digest,
    widened_probabilities,
)
from daskcluster.model.oddness import Oddness
from daskcluster.model.requests import read_request, vector_lengths

__all__ = ["GroupedScorer", "Scorer", "load"]

# Rows are scored in slices whose arrays hold about this many values.
_SLICE_VALUES = 2**20
# So many of the groups that were last asked for stay open.
_OPEN_GROUPS = 1024


def load(path: str | os.PathLike[str]) -> "Scorer | GroupedScorer":
    """Open a stored model of any method and any release, without Dask, numba or pandas.

    Args:
        path: A folder that `save` wrote, a job's output folder (its latest run), a run folder or a
            model.json, on a local disk. Only model.json is read, and of a grouped model also
            members.jsonl.gz and oddness.jsonl.gz.

    Raises:
        DaskclusterError: There is no model at `path`, or it is damaged or from a newer version.
    """
    if "://" in os.fspath(path):
        raise DaskclusterError(
            "daskcluster.scoring reads only local files. Copy the run's model.json to this machine, or open "
            "the URL with daskcluster.load."
        )
    file = document.find_model(Path(path).expanduser())
    document.check_size(file.stat().st_size, str(file))
    stored = document.parse(file.read_bytes(), str(file))
    if not is_grouped(stored):
        return Scorer(document.from_document(stored, {}))
    sections = {name: _section(file.parent, name, stored["sections"][name]) for name in (MEMBERS, ODDNESS)}
    members = Members(member_keys(stored), sections, Common.restore(stored))
    return GroupedScorer(GroupedModel.restore(stored, members, {}))


def _section(folder: Path, name: str, listed: dict[str, Any]) -> Section:
    content = b""
    for file in (staged_name(FILES[name], listed["digest"]), FILES[name]):
        with suppress(FileNotFoundError):
            content = content or (folder / file).read_bytes()
    check_digest(document.digest(content), listed["digest"], str(folder / FILES[name]))
    return Section.end_to_end(content, listed["sizes"])


class Scorer:
    """A stored model that answers as its estimator does. `load` makes one, and threads may share it.

    Each method takes one row as a dict, a list of such dicts, a dict of columns, or an (n, d) array in the
    order of `columns`. None, NaN and a key that a row lacks are gaps. A model of sparse rows takes a SciPy
    matrix or an array, or each row as a dict from positions to values, or of `indices` and `values`.

    Attributes:
        method: The name of the method that fitted the model.
        columns: The names of the model's columns. Sparse ones have only positions.
        cluster_ids: The labels, in the order of the columns of `predict_proba`.
        cluster_names: The name of each cluster that has one, by label.

    Examples:
        >>> import daskcluster as dc
        >>> from daskcluster.scoring import load
        >>> dc.KMeans(2, init=[[0], [90]]).fit({"income": [0, 6, 100, 106]}).save("out/model", report=False)
        >>> load("out/model").predict([{"income": 97}, {"income": 12}])
        array([1, 0])
    """

    def __init__(self, model: Model) -> None:
        self._model, self._schema, self._vectors = model, model.prediction_schema, vector_lengths(model)
        self.method, self.columns = model.method, () if model.schema.sparse else model.schema.read_columns
        self.cluster_ids, self.cluster_names = model.cluster_ids, model.cluster_names

    def predict(self, rows: Any) -> np.ndarray:
        """Return each row's cluster, or -1 for noise and for a row that the model's `missing` drops."""
        ids = np.append(self._model.fitted.label_ids, -1)
        return self._apply(
            lambda some: ids[self._model.positions(some)], rows, np.array(-1), ClassRule.labels
        )

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Return a mixture's probability of each cluster, and then of any noise. A dropped row has NaN."""
        width = len(self.cluster_ids) + (self._model.noise_weight is not None)
        return self._apply(self._model.probabilities, rows, np.full(width, np.nan), ClassRule.probabilities)

    def score_samples(self, rows: Any) -> np.ndarray:
        """Return each row's log-density under a mixture, or NaN for a row that is dropped."""

        def log_densities(values: np.ndarray) -> np.ndarray:
            return self._model.log_densities(values) + self._schema.log_jacobian(values)

        return self._apply(log_densities, rows, np.array(np.nan))

    def outlier_score(self, rows: Any) -> np.ndarray:
        """Return the share of the fitted rows that are less odd than each row, or NaN for a dropped row."""
        return self._apply(self._oddness.scores, rows, np.array(np.nan))

    @cached_property
    def _oddness(self) -> Oddness:
        return Oddness.of(self._model)

    def _apply(
        self, function: Callable[[np.ndarray], np.ndarray], data: Any, blank: np.ndarray, of_known: Any = None
    ) -> np.ndarray:
        """Return the function's result for each usable row of a request, and `blank` for the others.

        `of_known` is the method of `ClassRule` that answers for rows with a known class, if one does.
        """
        rows = read_request(data, self._schema, self._vectors)
        values = self._schema.encode(rows)
        usable = np.flatnonzero(kept := self._schema.keeps(self._schema.gaps(values, rows)))
        results, step = np.full((len(values), *blank.shape), blank), max(1, _SLICE_VALUES // self._model.size)
        for start in range(0, len(usable), step):
            some = usable[start : start + step]
            results[some] = function(values[some])
        if of_known and rows.classes is not None and (rule := ClassRule.of(self._model)):
            covered = rule.covers(rows.classes)
            results[covered] = of_known(
                rule, np.where(kept[covered, None], values[covered], np.nan), rows.classes[covered]
            )
        return results


class GroupedScorer:
    """A stored model for each group, which answers for each row with that of the row's key.

    It takes the requests that a `Scorer` does, with the key columns beside the others. A row whose group has
    no model, or whose key has a gap, gets the label -1 or the score NaN, and one warning counts such rows.
    `scorer[key]` is the `Scorer` of one group. Threads may share it.

    Attributes:
        method: The name of the method that fitted the models.
        by: The names of the key columns.
        columns: Those, and then every column that any group's model has.
        cluster_ids: The labels that any group has, in the order of the columns of `predict_proba`.

    Examples:
        >>> import daskcluster as dc
        >>> from daskcluster.scoring import load
        >>> baskets = [5, 6, 60, 61] * 10 + [40, 41, 400, 401] * 10
        >>> sales = {"store": ["007"] * 40 + ["12"] * 40, "basket": baskets}
        >>> dc.fit(sales, 2, method="kmeans", init=[[0], [90]], by="store").save("out/stores", report=False)
        >>> load("out/stores").predict([{"store": "007", "basket": 52}, {"store": 12, "basket": 52}])
        array([1, 0])
    """

    def __init__(self, model: GroupedModel) -> None:
        self._model, self._vectors = model, vector_lengths(cast(Model, model))
        self._scorer = lru_cache(_OPEN_GROUPS)(lambda key: Scorer(model.members[key]))
        self.method, self.by, self.cluster_ids = model.method, model.by, model.cluster_ids
        self.columns = (*model.by, *model.schema.read_columns)

    def __getitem__(self, key: Any) -> Scorer:
        return self._scorer(self._model.member_key(key))

    def __contains__(self, key: Any) -> bool:
        return self._model.has_member(key)

    def __iter__(self) -> Iterator[str | Key]:
        return map(shown_key, self._model.members)

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupedScorer, (self._model,)

    def predict(self, rows: Any) -> np.ndarray:
        """Return each row's cluster among those of its group, or -1."""
        return self._route(Scorer.predict, rows, np.array(-1))

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Return the probability of each of `cluster_ids` and of any noise. An id its group lacks has 0."""
        ids, noise = self.cluster_ids, self._model.common.noise

        def widened(scorer: Scorer, own: Any) -> np.ndarray:
            return widened_probabilities(scorer.cluster_ids, ids, noise, scorer.predict_proba(own))

        return self._route(widened, rows, np.full(len(ids) + noise, np.nan))

    def score_samples(self, rows: Any) -> np.ndarray:
        """Return each row's log-density under its group's mixture."""
        return self._route(Scorer.score_samples, rows, np.array(np.nan))

    def outlier_score(self, rows: Any) -> np.ndarray:
        """Return the share of its group's fitted rows that are less odd than each row."""
        return self._route(Scorer.outlier_score, rows, np.array(np.nan))

    def _route(self, answer: Callable[[Scorer, Any], np.ndarray], data: Any, blank: np.ndarray) -> np.ndarray:
        model = self._model
        keys, codes, take = split_request(data, model.by, model.schema, self._vectors)
        places, unrouted = model.directory.route(keys, codes)
        results, order = np.full((len(places), *blank.shape), blank), np.argsort(places, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
            if len(rows) and places[rows[0]] >= 0:
                scorer = self._scorer(model.keys[places[rows[0]]])
                results[rows] = answer(scorer, take(rows, scorer.columns))
        if warning := unrouted.in_words():
            warn(warning)
        return results
