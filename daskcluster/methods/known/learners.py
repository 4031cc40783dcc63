"""Several ways to guess every row's class from the known ones, and each of those from the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from daskcluster.kernels.moments import share
from daskcluster.methods.known.points import Points, nearest, towards_sphere

N_FOLDS = 5
# The steps of EM over the unknown rows, the neighbours of a row in the graph, and the trees of the forest.
_EM_STEPS, _NEIGHBOURS, _TREES = 5, 8, 60
# Labels spread over the graph for so many steps, and keep this share at each.
_SPREADING_STEPS, _RETAINED = 30, 0.9
# With more classes than this, only the linear learners are affordable.
_MANY_CLASSES = 64

_Scorer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Lesson:
    """Some points, of which a few have classes."""

    points: Points
    known: np.ndarray  #: (l,) the places of the rows with a class
    classes: np.ndarray  #: (l,) from 0 to C − 1, each of which occurs
    folds: np.ndarray  #: (l,) the fold that leaves each out, or −1 for the only row of a class
    unknown: np.ndarray  #: (u,) the places of the other rows that may be learnt from
    weights: np.ndarray  #: (u,) theirs, with a mean of one

    @property
    def indicators(self) -> np.ndarray:
        return (self.classes[:, None] == np.arange(self.classes.max() + 1)).astype(np.float32)


@dataclass(frozen=True)
class Learner:
    """Gives (n, C) probabilities for all points, which for a known row do not rest on its own class."""

    name: str
    learn: Callable[[Lesson], np.ndarray]
    #: whether it takes the classes' shares from the unknown rows, so that those of the known do not matter
    finds_shares: bool = False


def learners(lesson: Lesson) -> list[Learner]:
    """Return those that suit the lesson."""
    few, found = lesson.classes.max() < _MANY_CLASSES, [Learner("linear discriminants", _linear)]
    if len(lesson.unknown):
        found.append(Learner("a tied mixture", _tied_mixture, True))
    if few:
        found += [
            Learner("a full mixture", _full_mixture, len(lesson.unknown) > 0),
            Learner("a graph of neighbours", _spreading),
            Learner("a forest", _forest),
        ]
    return found


def _linear(lesson: Lesson) -> np.ndarray:
    return _cross_fitted(lesson, partial(_self_trained, lesson, 0, False))


def _tied_mixture(lesson: Lesson) -> np.ndarray:
    return _cross_fitted(lesson, partial(_self_trained, lesson, _EM_STEPS, False))


def _full_mixture(lesson: Lesson) -> np.ndarray:
    return _cross_fitted(
        lesson, partial(_self_trained, lesson, _EM_STEPS if len(lesson.unknown) else 1, True)
    )


def _cross_fitted(lesson: Lesson, fit: Callable[[np.ndarray], _Scorer]) -> np.ndarray:
    places = lesson.points.places
    scores = fit(np.ones(len(lesson.known), bool))(places).astype(np.float32)
    for fold in np.unique(lesson.folds[lesson.folds >= 0]):
        rows = lesson.known[lesson.folds == fold]
        scores[rows] = fit(lesson.folds != fold)(places[rows])
    return softmax(scores, axis=1)


def _self_trained(lesson: Lesson, n_steps: int, own_shapes: bool, used: np.ndarray) -> _Scorer:
    """Fit a Gaussian to each class of the `used` known rows, and take steps of EM over the unknown ones."""
    known, unknown = (lesson.points.places[rows] for rows in (lesson.known[used], lesson.unknown))
    indicators, both = lesson.indicators[used].astype(float), np.r_[known, unknown]
    scorer = _gaussians(known, indicators, indicators.sum(axis=0), False)
    for step in range(n_steps):
        shares = (
            softmax(scorer(unknown), axis=1) * lesson.weights[:, None] if len(unknown) else indicators[:0]
        )
        sizes = shares.sum(axis=0) + 0.5 if len(unknown) else indicators.sum(axis=0)
        scorer = _gaussians(both, np.r_[indicators, shares], sizes, own_shapes and (step > 0 or n_steps == 1))
    return scorer


def _gaussians(points: np.ndarray, shares: np.ndarray, sizes: np.ndarray, own_shapes: bool) -> _Scorer:
    """Return the log-odds under Gaussians of one shape, or of their own shapes shrunk towards that."""
    counts, d, priors = shares.sum(axis=0), points.shape[1], np.log(sizes)
    means = shares.T @ points / counts[:, None]
    scatter = (points.T * shares.sum(axis=1)) @ points - (means.T * counts) @ means
    pooled = towards_sphere(scatter / counts.sum(), 0.1 * d / max(counts.sum() - len(counts), 0.1))
    if not own_shapes:
        slopes = np.linalg.solve(pooled, means.T)
        return lambda rows: rows @ slopes - (means.T * slopes).sum(axis=0) / 2 + priors
    factors = []
    for mean, own, count in zip(means, shares.T, counts, strict=True):
        offsets = points[own > 1e-3] - mean
        covariance = ((offsets.T * own[own > 1e-3]) @ offsets + d * pooled) / (count + d)
        factors.append(np.linalg.inv(np.linalg.cholesky(covariance)).T)
    peaks = priors + np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)

    def scorer(rows: np.ndarray) -> np.ndarray:
        squares = [
            (((rows - mean) @ factor) ** 2).sum(axis=1) for mean, factor in zip(means, factors, strict=True)
        ]
        return peaks - np.column_stack(squares) / 2

    return scorer


def _spreading(lesson: Lesson) -> np.ndarray:
    """Spread the classes over a graph of neighbours in the learnt metric (Zhou et al., 2004)."""
    places, n_known = lesson.points.whitened(lesson.known, lesson.classes), len(lesson.known)
    nodes = places[np.r_[lesson.known, lesson.unknown]]
    near, n = nearest(nodes, nodes, _NEIGHBOURS), len(nodes)
    links = csr_array((np.ones(near.size), near.ravel(), np.arange(n + 1) * near.shape[1]), (n, n))
    links = links + links.T
    scales = links.sum(axis=1) ** -0.5
    links = csr_array(links * scales[:, None] * (_RETAINED * scales), dtype=np.float32)
    # Each fold spreads its own copy of the classes, and a last copy has them all.
    sources = np.zeros((n, N_FOLDS + 1, lesson.classes.max() + 1), np.float32)
    sources[:n_known] = (
        lesson.indicators[:, None] * (lesson.folds[:, None] != np.arange(N_FOLDS + 1))[..., None]
    )
    spread = sources.reshape(n, -1)
    for _ in range(_SPREADING_STEPS):
        spread = links @ spread + sources.reshape(n, -1)
    spread = spread.reshape(sources.shape) + np.float32(1e-20)
    spread /= spread.sum(axis=2, keepdims=True)
    probabilities = spread[:, -1][nearest(places, nodes, 3)].mean(axis=1)
    probabilities[lesson.known] = spread[np.arange(n_known), lesson.folds]
    return probabilities


def _forest(lesson: Lesson) -> np.ndarray:
    """Fit a random forest (Breiman, 2001), in which a known row is judged by the trees that lacked it."""
    # scikit-learn's trees take a second to import.
    from sklearn.tree import DecisionTreeClassifier

    generator, n_known = np.random.default_rng(0), len(lesson.known)
    features = np.ascontiguousarray(lesson.points.features, np.float32)
    votes, known = np.zeros((len(features), lesson.classes.max() + 1), np.float32), features[lesson.known]
    for seed in range(_TREES):
        copies = np.bincount(generator.integers(n_known, size=n_known), minlength=n_known).astype(float)
        tree = DecisionTreeClassifier(max_features="sqrt", random_state=seed)
        own = tree.fit(known, lesson.classes, copies).predict_proba(features, check_input=False)
        own[lesson.known[copies > 0]] = 0
        votes += own
    return share(votes, votes.sum(axis=1, keepdims=True))
