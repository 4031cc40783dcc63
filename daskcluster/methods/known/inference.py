"""Every sampled row's class, by the blend of learners that best predicts known rows which it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import pdtrc

from daskcluster.engine.rows import Rows
from daskcluster.engine.sampling import Sample
from daskcluster.kernels.moments import share
from daskcluster.methods.known.guidance import LEAST_DOUBTED, by_class
from daskcluster.methods.known.learners import N_FOLDS, Learner, Lesson, learners
from daskcluster.methods.known.points import Points
from daskcluster.methods.known.samples import codes_of
from daskcluster.model.classes import UNKNOWN

# The unknown rows that the learners see.
_UNKNOWN_ROWS = 2500
# So many rows of a group without a class stand for it, at the least and at the most.
_LEAST_SEEDS, _MOST_SEEDS = 20, 200
# A class was sought out if it is this many times commoner among the known rows, and that is so unlikely.
_SOUGHT, _UNLIKELY = 3, 1e-3
# A known row whose class gets less than this probability from the other rows is taken for a mistake.
_MISTAKEN = 0.02


@dataclass(frozen=True)
class Inference:
    """The clusters of a sample, of which the first are the classes and the others the groups without one."""

    sample: Sample  #: with those clusters as its classes, and without the known rows that seem mistaken
    places: np.ndarray  #: (n, m) its points
    accuracy: float | None  #: the share of the known rows that the blend got right without seeing them
    blend: dict[str, float]  #: each learner's weight


def infer(
    rows: Rows,
    sample: Sample,
    points: Points,
    groups: Sequence[np.ndarray] = (),
    clusters: np.ndarray | None = None,
) -> Inference:
    """Give each row a cluster. `groups` are the places of unknown rows that belong to no class.

    `clusters` (n,) are those that the rows show by themselves. Unless the known rows speak against it, a row
    gets only a class that is known in its own cluster.
    """
    given, n_classes = codes_of(sample), codes_of(sample).max() + 1
    if n_classes + len(groups) == 1:
        return Inference(replace(sample, classes=np.zeros(len(sample), np.intp)), points.places, None, {})
    lesson = _lesson(sample, points, groups)
    chosen = learners(lesson)
    held = rows.share(lesson)
    guesses = rows.map(_learn, [(learner, held) for learner in chosen], remember=False)
    rows.unshare(held)
    scored, truths = lesson.known[lesson.folds >= 0], lesson.classes[lesson.folds >= 0]
    weights = _blend([guess[scored] for guess in guesses], lesson.indicators[lesson.folds >= 0])

    def blended(factors: np.ndarray) -> np.ndarray:
        parts = (
            guess if by.finds_shares else guess * factors for by, guess in zip(chosen, guesses, strict=True)
        )
        shares = (share(part, part.sum(axis=1, keepdims=True)) for part in parts)
        return reduce(np.add, map(np.multiply, weights, shares))

    counts = np.bincount(lesson.classes)
    plain = blended(np.ones(len(counts), np.float32))
    probabilities = _at_true_shares(blended, sample, _shares(sample, groups), counts)
    if clusters is not None:
        allowed = _known_in_cluster(clusters, lesson)
        errors = [
            ((table[scored] + 1e-30).argmax(axis=1) != truths).sum() for table in (plain, plain * allowed)
        ]
        if errors[1] <= errors[0]:
            plain, probabilities = ((table + 1e-30) * allowed for table in (plain, probabilities))

    labels = probabilities.argmax(axis=1)
    for label, members in enumerate(groups, n_classes):
        labels[members[labels[members] >= n_classes]] = label
    labels[lesson.known] = lesson.classes
    judged = scored[truths < n_classes]
    accuracy = float(np.mean(plain[judged].argmax(axis=1) == given[judged])) if len(judged) else None
    kept = np.ones(len(sample), bool)
    for code, members in by_class(given):
        mistaken = plain[members, code] < _MISTAKEN * plain[members].sum(axis=1)
        kept[members] = ~mistaken | (len(members) < LEAST_DOUBTED) | (mistaken.mean() > 0.5)
    blend = {learner.name: float(weight) for learner, weight in zip(chosen, weights, strict=True)}
    return Inference(replace(sample, classes=labels).take(kept), points.places[kept], accuracy, blend)


def _learn(learner: Learner, lesson: Lesson) -> np.ndarray:
    return learner.learn(lesson)


def _lesson(sample: Sample, points: Points, groups: Sequence[np.ndarray]) -> Lesson:
    """Return the lesson of the known rows, and of a few rows of each group as if they were known."""
    classes, generator = codes_of(sample).astype(np.intp), np.random.default_rng(0)
    rate = (classes != UNKNOWN).sum() / sample.total_weight
    for label, members in enumerate(groups, classes.max() + 1):
        weights = sample.weights[members]
        size = min(len(members), int(np.clip(rate * weights.sum(), _LEAST_SEEDS, _MOST_SEEDS)))
        classes[generator.choice(members, size, replace=False, p=weights / weights.sum())] = label
    known = np.concatenate([generator.permutation(members) for _, members in by_class(classes)])
    folds = np.where(np.bincount(classes[known])[classes[known]] > 1, np.arange(len(known)) % N_FOLDS, -1)
    unknown = np.sort(generator.permutation(np.flatnonzero(classes == UNKNOWN))[:_UNKNOWN_ROWS])
    weights = share(sample.weights[unknown] * len(unknown), sample.weights[unknown].sum())
    return Lesson(points, known, classes[known], folds, unknown, weights)


def _blend(guesses: list[np.ndarray], truths: np.ndarray) -> np.ndarray:
    """Return the weights of stacked regression (Breiman, 1996). Without evidence, they are equal."""
    # SciPy's optimisers are slow to import.
    from scipy.optimize import nnls

    table = np.array([guess.ravel() for guess in guesses], np.float64)
    root = np.linalg.cholesky(table @ table.T + np.eye(len(table)))
    weights = nnls(root.T, np.linalg.solve(root, table @ truths.ravel() + 1 / len(table)))[0]
    return (weights / weights.sum()).astype(np.float32)


def _shares(sample: Sample, groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return each cluster's share of all rows, if the known rows are a fair sample of the classes."""
    known = codes_of(sample) != UNKNOWN
    classes = np.bincount(codes_of(sample)[known], sample.weights[known])
    others = np.array([sample.weights[members].sum() for members in groups]) / sample.total_weight
    return np.r_[classes / classes.sum() * max(1 - others.sum(), classes.sum() / sample.total_weight), others]


def _at_true_shares(
    blended: Callable[[np.ndarray], np.ndarray], sample: Sample, shares: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return the probabilities, corrected for classes that were sought out (Saerens et al., 2002)."""
    probabilities = blended((shares / counts / (shares / counts).max()).astype(np.float32))
    given = codes_of(sample)
    for _ in range(2):
        labels = np.where(given == UNKNOWN, probabilities.argmax(axis=1), given)
        found = np.bincount(labels, sample.weights, len(counts)) / sample.total_weight
        sought = (shares > _SOUGHT * found) & (pdtrc(counts - 1, found / shares * counts) < _UNLIKELY)
        if not (sought := sought & (found > 0)).any():
            break
        factors = np.where(sought, found, shares) / counts
        probabilities = blended((factors / factors.max()).astype(np.float32))
    return probabilities


def _known_in_cluster(clusters: np.ndarray, lesson: Lesson) -> np.ndarray:
    """Return (n, C) whether another row of each row's cluster has each class. All pass if none has any."""
    table = np.zeros((clusters.max() + 1, lesson.classes.max() + 1), np.int32)
    np.add.at(table, (clusters[lesson.known], lesson.classes), 1)
    others = table[clusters]
    others[lesson.known, lesson.classes] -= 1
    return (others > 0) | ~others.any(axis=1, keepdims=True)
