"""Nine views of the same points, each of which proposes partitions from coarse to fine."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import Embedding
from daskcluster.methods.auto.graphs import lloyd, louvain, nearest_rows, neighbour_graph, spectral
from daskcluster.methods.auto.partitions import entropy, renumbered, squared_distances, ward_tree
from daskcluster.methods.linkage.tree import cut

#: The numbers of clusters that the views try, as far as each would have ten rows.
COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 26, 34, 45, 60, 80, 110)
_RESOLUTIONS = (0.02, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 1, 1.5, 2.5, 4, 7)
# The most clusters of the two views whose cost grows fastest, and the most axes of a full covariance.
_MOST_SPECTRAL, _MOST_FULL, _MOST_FULL_AXES = 60, 34, 20
# Sphering more axes than this would give their noise the lead.
_MOST_SPHERED_AXES = 10
_EM_STEPS = 20

#: The (p, n) partitions of one view.
View = np.ndarray
#: It returns `function(*call)` for each call, and may make the calls side by side.
Mapper = Callable[[Callable[..., Any], Sequence[Sequence[Any]]], list[Any]]


def propose(embedding: Embedding, ks: Sequence[int], constants: Constants, mapper: Mapper) -> list[View]:
    """Return the views' partitions, among which are some with each of `ks` clusters.

    Mixtures and Ward's linkage suit compact clusters, and graphs suit those of any shape. Each sees the rows
    in its own scaling. Whitening by the covariance within clusters finds groups that differ in a thin
    direction.
    """
    points, by_range = embedding.by_deviation, embedding.by_range
    counts = sorted({*(k for k in COUNTS if k <= max(len(points) / 10, min(3, len(points)))), *ks} - {1})
    first = [(_tied, points), (_ranged, by_range, points), (_local, points), (_communities, points)]
    (*tied, white), *others = mapper(_call, [(*call, counts, constants) for call in first])
    second = [(_agglomerated, white, points), (_on_graph, white)]
    others += mapper(_call, [(*call, counts, constants) for call in second])
    views = [view[view.max(axis=1) > 0] for several in (tied, *others) for view in several]
    return [view for view in views if len(view)]


def _call(function: Callable[..., Any], *arguments: Any) -> list[np.ndarray]:
    return function(*arguments)


def _tied(points: np.ndarray, counts: list[int], constants: Constants) -> list[np.ndarray]:
    """Return the view of mixtures with one covariance, and the points whitened by that of a fine one.

    Few clusters also start from the sphered points, where long ones that lie side by side come apart.
    """
    fits = [_mixture(points, lloyd(points, labels), tied=True) for labels in _ward(points, counts)]
    fine = int(np.abs(np.array(counts) - (12 if len(points) > 600 else 6)).argmin())
    leading = points[:, :_MOST_SPHERED_AXES]
    sphered = whitened(leading, np.diag(leading.var(axis=0)), constants)
    for place, labels in enumerate(_ward(sphered, counts[: fine + 1])):
        fits[place] = min(
            fits[place], _mixture(points, lloyd(sphered, labels), tied=True), key=_description_length
        )
    return [_view([labels for labels, _ in fits]), whitened(points, fits[fine][1], constants)]


def _description_length(fit: tuple[np.ndarray, np.ndarray]) -> float:
    """Return the nats a row, up to a constant, of a partition and its pooled covariance."""
    return entropy(fit[0]) + np.linalg.slogdet(fit[1])[1] / 2


def _ranged(scaled: np.ndarray, points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    graph = neighbour_graph(scaled, constants.neighbours)
    return [_spectral(graph, counts), _full(scaled, points, _ward(scaled, counts))]


def _local(points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    """Return the communities of the points, whitened by how rows differ from their neighbours."""
    white = points
    for _ in range(2):
        residuals = points - points[nearest_rows(white, min(10, max(1, len(points) // 4)))].mean(axis=1)
        white = whitened(points, residuals.T @ residuals / len(points), constants)
    return _communities(white, counts, constants)


def _communities(points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    return [_louvain(neighbour_graph(points, constants.neighbours))]


def _agglomerated(scaled: np.ndarray, points: np.ndarray, counts: list[int], _: Constants) -> list[View]:
    cuts = _ward(scaled, counts)
    return [_view(cuts), _full(scaled, points, cuts)]


def _on_graph(points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    graph = neighbour_graph(points, constants.neighbours)
    return [_louvain(graph), _spectral(graph, counts)]


def _ward(points: np.ndarray, counts: list[int]) -> list[np.ndarray]:
    tree = ward_tree(squared_distances(points))
    return [renumbered(cut(tree, k)) for k in counts]


def _louvain(graph: Any) -> View:
    return _view([louvain(graph, resolution) for resolution in _RESOLUTIONS])


def _spectral(graph: Any, counts: list[int]) -> View:
    return _view(spectral(graph, [k for k in counts if k <= _MOST_SPECTRAL]))


def _full(scaled: np.ndarray, points: np.ndarray, starts: list[np.ndarray]) -> View:
    """Return the view of mixtures with a covariance each, which start from K-means of the `scaled` points."""
    leading = points[:, : np.clip(len(points) // 25, 2, _MOST_FULL_AXES)]
    starts = [lloyd(scaled, labels) for labels in starts if labels.max() < _MOST_FULL]
    return _view([_mixture(leading, labels, tied=False)[0] for labels in starts])


def _view(partitions: list[np.ndarray]) -> View:
    return np.array(partitions, np.int16)


def whitened(points: np.ndarray, covariance: np.ndarray, constants: Constants) -> np.ndarray:
    """Return the points in units in which the `covariance`, with a ridge, is the identity."""
    variances = np.linalg.eigvalsh(covariance)
    # One long axis must not set a ridge that swamps the thin ones.
    ridge = (
        constants.ridge * np.clip(5 * np.median(variances), 1e-6 * variances.mean(), variances.mean()) + 1e-18
    )
    return points @ np.linalg.cholesky(np.linalg.inv(covariance + ridge * np.eye(len(covariance))))


def _mixture(points: np.ndarray, labels: np.ndarray, tied: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the pooled covariance after some steps of EM from a partition of centred points.

    Covariances are shrunk to the pooled one, which keeps components of a few rows from collapsing.
    """
    (n, d), total, lines = points.shape, points.T @ points, np.ascontiguousarray(points.T, np.float32)
    shares = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float32)
    i, j = np.triu_indices(0 if tied else d)
    products = lines[i] * lines[j]
    for _ in range(_EM_STEPS):
        shares = shares[shares.sum(axis=1) > 0.5]
        sizes = shares.sum(axis=1).astype(float)
        means = shares @ lines.T / sizes[:, None]
        pooled = (total - (means.T * sizes) @ means) / n
        pooled += np.diag(1e-3 * total.diagonal() + pooled.diagonal() * d / 4) / n
        if tied:
            slopes, levels = np.linalg.solve(pooled, means.T).T, np.log(sizes)
            scores = slopes.astype(np.float32) @ lines
        else:
            scatter = np.empty((len(sizes), d, d))
            scatter[:, i, j] = scatter[:, j, i] = (
                shares @ products.T - means[:, i] * means[:, j] * sizes[:, None]
            )
            precisions = np.linalg.inv((scatter + (d + 2) * pooled) / (sizes + d + 2)[:, None, None])
            slopes = (precisions @ means[:, :, None])[:, :, 0]
            levels = np.log(sizes) + np.linalg.slogdet(precisions)[1] / 2
            scores = slopes.astype(np.float32) @ lines
            scores -= (precisions[:, i, j] / (1 + (i == j))).astype(np.float32) @ products
        scores += (levels - (means * slopes).sum(axis=1) / 2).astype(np.float32)[:, None]
        scores -= scores.max(axis=0)
        before, shares = shares, np.exp(np.maximum(scores, -30, out=scores), out=scores)
        shares /= shares.sum(axis=0)
        if np.abs(shares - before).sum() < 2e-3 * n:
            break
    return renumbered(shares.argmax(axis=0)), pooled
