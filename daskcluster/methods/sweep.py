"""Comparing fitted candidates, whatever their method."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskcluster.kernels.criteria import knee
from daskcluster.model.classes import UNKNOWN

HIGHER_IS_BETTER = frozenset({"silhouette", "calinski_harabasz"})
_NEED_TWO_CLUSTERS = HIGHER_IS_BETTER | {"davies_bouldin"}
# At a knee, the slope of ln inertia against ln K falls by this factor. In one cloud it stays under 2.
_BEND = 2.2
# Slices of one cloud have a lower silhouette. The halves of a uniform line have the highest, 0.63.
_SEPARATE = 0.65


@dataclass(frozen=True)
class Candidate:
    """A model of all rows, with its exact scores."""

    model: Any
    scores: dict[str, Any]  #: its row of the sweep table; `k` and `converged` are always there
    sizes: np.ndarray  #: (K,) the weight in each cluster
    history: list[dict[str, float]] = field(default_factory=list)
    #: log-likelihood that the criteria must not count, because the data's rounding gave it
    spurious_likelihood: float = 0.0
    #: in the refit of a mixture, the previous model's log-likelihood on all rows
    previous_score: float | None = None
    noise: float = 0.0  #: the weight that is in no cluster
    classes: np.ndarray | None = None  #: (K,) each cluster's known class, where the rows have any

    def with_jacobian(self, jacobian: float) -> "Candidate":
        """Convert the likelihoods of the transformed rows to those of the input's rows."""
        signs = {"log_likelihood": 1, "q": 1, "aic": -2, "bic": -2, "icl": -2}

        def shifted(row: dict[str, Any]) -> dict[str, Any]:
            return row | {name: row[name] + sign * jacobian for name, sign in signs.items() if name in row}

        previous = None if self.previous_score is None else self.previous_score + jacobian
        history = list(map(shifted, self.history))
        return replace(self, scores=shifted(self.scores), history=history, previous_score=previous)


def choose(candidates: Sequence[Candidate], criterion: str, knee_of: str) -> int:
    """Return the index of the best candidate by the score `criterion`, or by the "knee" in `knee_of`."""
    score = knee_of if criterion == "knee" else criterion
    sign = -1 if score in HIGHER_IS_BETTER else 1
    losses = np.array([sign * item.scores[score] + 2 * item.spurious_likelihood for item in candidates])
    losses[np.isnan(losses)] = np.inf
    ks = np.array([item.scores["k"] for item in candidates])
    ranked = np.lexsort((ks, losses))
    if criterion != "knee":
        return int(ranked[0])
    distinct, firsts = np.unique(ks[ranked], return_index=True)
    return int(ranked[firsts][knee(distinct, losses[ranked[firsts]])])


def sweep_note(candidates: Sequence[Candidate], best: Candidate, criterion: str) -> str | None:
    """Return a warning if the sweep has no clear knee, or its best K lies at an edge."""
    ks = sorted({item.scores["k"] for item in candidates})
    if criterion == "knee" and ks[0] < best.scores["k"] < ks[-1] and not _is_knee(candidates, best):
        return (
            f"There is no clear knee: K={best.scores['k']} gains no more than slicing one cloud of rows "
            "would. The data may have no separate clusters, so check them before you use them."
        )
    # No K below the number of known classes can be tried.
    if best.classes is not None and best.scores["k"] == len(set(best.classes) - {UNKNOWN}):
        return None
    return _edge_note(ks, best.scores["k"], criterion)


def _is_knee(candidates: Sequence[Candidate], best: Candidate) -> bool:
    """Return whether `best` beats slices of one cloud, which overlap and lose inertia as a power of K."""
    ordered = sorted((item.scores for item in candidates), key=lambda scores: scores["k"])
    if "icl" in best.scores:
        return best.scores["icl"] < min(scores["icl"] for scores in ordered if scores["k"] == ordered[0]["k"])
    points = [
        (scores["k"], max(scores["inertia"], 1e-300)) for scores in (ordered[0], best.scores, ordered[-1])
    ]
    widths, falls = np.diff(np.log(points), axis=0).T
    before, after = -falls / widths
    return bool(before > _BEND * after or best.scores["silhouette"] > _SEPARATE)


def _edge_note(ks: Sequence[int], best: int, criterion: str) -> str | None:
    if len(set(ks)) > 1 and best == max(ks):
        advice = "" if criterion == "knee" else ', or use criterion="knee" to stop where the gains level off'
        return (
            f"The best K by {criterion}, {best}, is the largest that was tried: the sweep ended at its "
            f"edge, not at an optimum, as is usual on large real data. Try larger K{advice}."
        )
    if len(set(ks)) > 1 and best == min(ks) > (2 if criterion in _NEED_TWO_CLUSTERS else 1):
        return f"The best K by {criterion}, {best}, is at the lower edge of the sweep. Try smaller K too."
    return None
