"""The graph of each row's nearest neighbours, and two ways to cut it.

See Blondel, Guillaume, Lambiotte and Lefebvre (2008), Fast unfolding of communities in large networks, and
Damle, Minden and Ying (2019), Simple, direct and efficient multi-way spectral clustering.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, diags_array

from daskcluster.kernels.partition_kernel import move_nodes
from daskcluster.methods.auto.partitions import means_by_label, renumbered

_MOST_NEIGHBOURS = 60
# The rounds of filtering that find eigenvectors, and the spare vectors that speed them.
_N_ROUNDS, _N_SPARE = 4, 10
_LLOYD_STEPS = 15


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


def louvain(graph: csr_array, resolution: float) -> np.ndarray:
    """Return communities of high modularity. A higher `resolution` gives more of them."""
    n, degrees = graph.shape[0], graph.sum(axis=1)
    order, labels = np.random.default_rng(0).permutation(n), np.arange(n)
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    move_nodes(degrees[:, None], order, *edges, resolution / degrees.sum(), labels)
    if (labels := renumbered(labels)).max() + 1 == n:
        return labels
    members = csr_array((np.ones(n), labels, np.arange(n + 1)))
    labels = louvain(csr_array(members.T @ graph @ members), resolution)[labels]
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
    generator, ks = (
        np.random.default_rng(0),
        [k for k in (2, 3, 4, 6, 8, 12) if k <= max(2, len(points) / 10)],
    )

    def cuts(rows: np.ndarray) -> np.ndarray:
        edges = (graph := neighbour_graph(rows, neighbours)).tocoo()
        shares = [edges.data @ (labels[edges.row] != labels[edges.col]) for labels in spectral(graph, ks)]
        return np.array(shares) / edges.data.sum() + 1e-3

    # A small reference is noisy, so several are drawn.
    draws = range(np.clip(3000 // len(points), 1, 8))
    expected = np.mean([cuts(generator.normal(0, points.std(axis=0), points.shape)) for _ in draws], axis=0)
    return float((cuts(points) / expected).min())
