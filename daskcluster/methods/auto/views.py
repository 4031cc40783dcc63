"""Nine views of the same points, each of which proposes partitions from coarse to fine.

The graphs of nearest neighbours are cut as in Blondel, Guillaume, Lambiotte and Lefebvre (2008), Fast
unfolding of communities in large networks, and Damle, Minden and Ying (2019), Simple, direct and efficient
multi-way spectral clustering.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, diags_array

from daskcluster.kernels.partition_kernel import move_nodes
from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import Embedding
from daskcluster.methods.auto.ensemble import (
    entropy,
    means_by_label,
    renumbered,
    squared_distances,
    ward_tree,
)
from daskcluster.methods.loop import perform
from daskcluster.model.partitions import cut_tree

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
#: A function that returns `function(*call)` for each call, and may make the calls side by side.
Mapper = Callable[[Callable[..., Any], Sequence[Sequence[Any]]], list[Any]]
_MOST_NEIGHBOURS = 60
# The rounds of filtering that find eigenvectors, and the spare vectors that speed them.
_N_ROUNDS, _N_SPARE = 4, 10
_LLOYD_STEPS = 15


def propose(embedding: Embedding, ks: Sequence[int], constants: Constants, mapper: Mapper) -> list[View]:
    """Return the views' partitions, among which are some with each of `ks` clusters.

    Mixtures and Ward's linkage suit compact clusters, and graphs suit those of any shape. Each sees the rows
    in its own scaling. Whitening by the covariance within clusters finds groups that differ in a thin
    direction.
    """
    points, by_range = embedding.by_deviation, embedding.by_range
    counts = sorted({*(k for k in COUNTS if k <= max(len(points) / 10, min(3, len(points)))), *ks} - {1})
    first = [
        (_tied_views, points),
        (_range_scaled_views, by_range, points),
        (_locally_whitened_views, points),
        (_community_views, points),
    ]
    (*tied, white), *others = mapper(perform, [(*call, counts, constants) for call in first])
    second = [(_ward_views, white, points), (_graph_views, white)]
    others += mapper(perform, [(*call, counts, constants) for call in second])
    views = [view[view.max(axis=1) > 0] for several in (tied, *others) for view in several]
    return [view for view in views if len(view)]


def _tied_views(points: np.ndarray, counts: list[int], constants: Constants) -> list[np.ndarray]:
    """Return the view of mixtures with one covariance, and the points whitened by that of a fine one.

    Few clusters also start from the sphered points, where long ones that lie side by side come apart.
    """
    fits = [_short_em(points, lloyd(points, labels), tied=True) for labels in _ward_cuts(points, counts)]
    fine = int(np.abs(np.array(counts) - (12 if len(points) > 600 else 6)).argmin())
    leading = points[:, :_MOST_SPHERED_AXES]
    sphered = whitened(leading, np.diag(leading.var(axis=0)), constants)
    for place, labels in enumerate(_ward_cuts(sphered, counts[: fine + 1])):
        fits[place] = min(
            fits[place], _short_em(points, lloyd(sphered, labels), tied=True), key=_description_length
        )
    return [_view([labels for labels, _ in fits]), whitened(points, fits[fine][1], constants)]


def _description_length(fit: tuple[np.ndarray, np.ndarray]) -> float:
    """Return the nats a row, up to a constant, of a partition and its pooled covariance."""
    return entropy(fit[0]) + np.linalg.slogdet(fit[1])[1] / 2


def _range_scaled_views(
    scaled: np.ndarray, points: np.ndarray, counts: list[int], constants: Constants
) -> list[View]:
    graph = neighbour_graph(scaled, constants.neighbours)
    return [_spectral_view(graph, counts), _full_covariance_view(scaled, points, _ward_cuts(scaled, counts))]


def _locally_whitened_views(points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    """Return the communities of the points, whitened by how rows differ from their neighbours."""
    white = points
    for _ in range(2):
        residuals = points - points[nearest_rows(white, min(10, max(1, len(points) // 4)))].mean(axis=1)
        white = whitened(points, residuals.T @ residuals / len(points), constants)
    return _community_views(white, counts, constants)


def _community_views(points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    return [_louvain_view(neighbour_graph(points, constants.neighbours))]


def _ward_views(scaled: np.ndarray, points: np.ndarray, counts: list[int], _: Constants) -> list[View]:
    cuts = _ward_cuts(scaled, counts)
    return [_view(cuts), _full_covariance_view(scaled, points, cuts)]


def _graph_views(points: np.ndarray, counts: list[int], constants: Constants) -> list[View]:
    graph = neighbour_graph(points, constants.neighbours)
    return [_louvain_view(graph), _spectral_view(graph, counts)]


def _ward_cuts(points: np.ndarray, counts: list[int]) -> list[np.ndarray]:
    tree = ward_tree(squared_distances(points))
    return [renumbered(cut_tree(tree, k)) for k in counts]


def _louvain_view(graph: csr_array) -> View:
    return _view([louvain(graph, resolution) for resolution in _RESOLUTIONS])


def _spectral_view(graph: csr_array, counts: list[int]) -> View:
    return _view(spectral(graph, [k for k in counts if k <= _MOST_SPECTRAL]))


def _full_covariance_view(scaled: np.ndarray, points: np.ndarray, starts: list[np.ndarray]) -> View:
    """Return the view of mixtures with a covariance each, which start from K-means of the `scaled` points."""
    leading = points[:, : np.clip(len(points) // 25, 2, _MOST_FULL_AXES)]
    starts = [lloyd(scaled, labels) for labels in starts if labels.max() < _MOST_FULL]
    return _view([_short_em(leading, labels, tied=False)[0] for labels in starts])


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


def _short_em(points: np.ndarray, labels: np.ndarray, tied: bool) -> tuple[np.ndarray, np.ndarray]:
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


def nearest_rows(points: np.ndarray, k: int) -> np.ndarray:
    """Return the (n, k + 1) places of each row and its `k` nearest, in no order."""
    points = points.astype(np.float32)
    distances = points @ points.T
    np.subtract((points**2).sum(axis=1) / 2, distances, out=distances)
    np.fill_diagonal(distances, -np.inf)
    return np.concatenate(
        [np.argpartition(band, k, axis=1)[:, : k + 1] for band in np.array_split(distances, 8)]
    )


def neighbour_graph(points: np.ndarray, neighbours: int) -> csr_array:
    """Link each row to its nearest, with the Jaccard index of the two rows' neighbours as the weight.

    In few columns, a few neighbours see only chance gaps. So their number rises as a density estimate's
    should.
    """
    n, d = points.shape
    k = int(np.clip(0.4 * n ** (4 / (d + 4)), neighbours, _MOST_NEIGHBOURS))
    k = min(k, max(5, n // 12), n - 1)
    places = nearest_rows(points, k).ravel()
    near = csr_array((np.ones(len(places)), places, np.arange(n + 1) * (k + 1)), (n, n))
    graph = csr_array((near @ near.T).multiply((near + near.T) > 0))
    graph.data /= 2 * (k + 1) - graph.data
    graph.setdiag(0)
    graph.eliminate_zeros()
    return graph


def members(labels: np.ndarray) -> csr_array:
    """Return the (n, K) indicators of the labels."""
    return csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))


def louvain(graph: csr_array, resolution: float) -> np.ndarray:
    """Return communities of high modularity. A higher `resolution` gives more of them."""
    n, degrees = graph.shape[0], graph.sum(axis=1)
    order, labels = np.random.default_rng(0).permutation(n), np.arange(n)
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    move_nodes(degrees[:, None], order, *edges, resolution / degrees.sum(), labels)
    if (labels := renumbered(labels)).max() + 1 == n:
        return labels
    indicators = members(labels)
    labels = louvain(csr_array(indicators.T @ graph @ indicators), resolution)[labels]
    move_nodes(degrees[:, None], order, *edges, resolution / degrees.sum(), labels)
    return renumbered(labels)


def spectral(graph: csr_array, ks: Sequence[int]) -> list[np.ndarray]:
    """Return a spectral partition for each number of clusters."""
    vectors, found = leading_eigenvectors(graph, max(ks)), []
    for k in ks:
        leading = vectors[:, :k]
        pivots = linalg.qr(leading.T, pivoting=True, mode="r")[1][:k]
        left, _, right = np.linalg.svd(leading[pivots].T)
        directions = leading / (np.linalg.norm(leading, axis=1, keepdims=True) + 1e-12)
        found.append(lloyd(directions, np.abs(leading @ (left @ right)).argmax(axis=1)))
    return found


def leading_eigenvectors(graph: csr_array, count: int) -> np.ndarray:
    """Return (n, count) eigenvectors of the normalised graph, by Chebyshev-filtered subspace iteration.

    Unlike Lanczos' method, it takes a fixed time and does not miss equal eigenvalues, which islands give.
    Faint links between all rows keep the smallest islands from taking the first vectors.
    """
    n, degrees = graph.shape[0], graph.sum(axis=1)
    slack = 0.02 * degrees.mean()
    scale = (degrees + slack) ** -0.5
    matrix = (diags_array(scale) @ graph @ diags_array(scale)).astype(np.float32)
    faint = (scale * (slack / n) ** 0.5).astype(np.float32)

    def times(block: np.ndarray) -> np.ndarray:
        return matrix @ block + np.outer(faint, faint @ block)

    vectors = np.random.default_rng(0).standard_normal((n, min(n, count + _N_SPARE)), np.float32)
    unwanted = 0.3
    for _ in range(_N_ROUNDS):
        middle, radius = (unwanted - 1) / 2, (unwanted + 1) / 2
        before, vectors = vectors, (times(vectors) - middle * vectors) / radius
        # The first eigenvector may outgrow the last by e⁷, which leaves float32 enough digits.
        for _ in range(int(7 / np.arccosh((1 - middle) / radius))):
            before, vectors = vectors, 2 * (times(vectors) - middle * vectors) / radius - before
        vectors = np.ascontiguousarray(linalg.qr(vectors, mode="economic")[0])
        values, turn = np.linalg.eigh(vectors.T @ times(vectors))
        vectors, unwanted = vectors @ turn[:, ::-1], float(np.clip(values[0], 0, 0.97))
    return vectors[:, :count]


def lloyd(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the partition after some steps of K-means from `labels`."""
    for _ in range(_LLOYD_STEPS):
        centres = means_by_label(points, labels := renumbered(labels)).astype(points.dtype)
        before, labels = labels, (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        if (before == labels).all():
            break
    return renumbered(labels)


def cut_ratio(points: np.ndarray, neighbours: int) -> float:
    """Return the least share of its graph that a spectral partition cuts, over that for Gaussian rows.

    The Gaussian has the covariance of the `points`, which lie on their principal axes. The ratio is near one
    for a single cloud of any shape, and near zero for separate clusters.
    """
    generator = np.random.default_rng(0)
    ks = [k for k in (2, 3, 4, 6, 8, 12) if k <= max(2, len(points) / 10)]

    def cuts(rows: np.ndarray) -> np.ndarray:
        edges = (graph := neighbour_graph(rows, neighbours)).tocoo()
        shares = [edges.data @ (labels[edges.row] != labels[edges.col]) for labels in spectral(graph, ks)]
        return np.array(shares) / edges.data.sum() + 1e-3

    # A small reference is noisy, so several are drawn.
    draws = range(np.clip(3000 // len(points), 1, 8))
    expected = np.mean([cuts(generator.normal(0, points.std(axis=0), points.shape)) for _ in draws], axis=0)
    return float((cuts(points) / expected).min())
