"""The graph of many points' nearest neighbours, and its communities from fine to coarse."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from daskcluster.kernels.partition_kernel import move_nodes
from daskcluster.methods.auto.ensemble import renumbered
from daskcluster.methods.auto.views import Mapper, louvain, members

# The points whose neighbours one task finds, and those whose distances are held at once.
_TASK_ROWS, _BAND_ROWS = 2500, 128
# The candidates of which only the nearest is compared in a first round.
_GROUP = 16
# The resolution of modularity falls by this factor at each step of a path, down to the lowest.
_STEP, _LOWEST = 2 ** (2 / 3), 1 / 16


def nearest_neighbours(points: np.ndarray, k: int, mapper: Mapper) -> np.ndarray:
    """Return the (n, k) places of each point's nearest others, the nearest first. The search is exact."""
    starts = range(0, len(points), max(_TASK_ROWS, len(points) // 8))
    return np.concatenate(mapper(_neighbours_of, [(points, k, start, starts.step) for start in starts]))


def _neighbours_of(points: np.ndarray, k: int, first: int, count: int) -> np.ndarray:
    """The k nearest points lie in the k groups that come nearest, so only those are sorted."""
    n, size = len(points), _GROUP if len(points) > 2 * _GROUP * k else 1
    n_groups = -(-n // size)
    others = np.zeros((n_groups * size, points.shape[1] + 1), np.float32)
    others[:n, :-1], others[:n, -1], others[n:, -1] = points, -(points**2).sum(axis=1) / 2, -1e30
    found = []
    for start in range(first, stop := min(first + count, n), _BAND_ROWS):
        band = points[start : min(start + _BAND_ROWS, stop)]
        closeness = np.c_[band, np.ones(len(band), np.float32)] @ others.T
        np.fill_diagonal(closeness[:, start:], -np.inf)
        groups = np.argpartition(closeness.reshape(len(band), size, -1).max(axis=1), -k, axis=1)[:, -k:]
        places = (groups[:, None] + n_groups * np.arange(size)[:, None]).reshape(len(band), -1)
        order = np.argsort(-np.take_along_axis(closeness, places, 1), axis=1)[:, :k]
        found.append(np.take_along_axis(places, order, 1).astype(np.int32))
    return np.concatenate(found)


def graph_among(neighbours: np.ndarray, k: int, kept: np.ndarray | None = None) -> csr_array:
    """Link each of the `kept` points to its first `k` neighbours among them. A mutual link counts twice."""
    kept = np.ones(len(neighbours), bool) if kept is None else kept
    near = neighbours[kept]
    linked = kept[near] & (kept[near].cumsum(axis=1) <= k)
    starts, targets = np.r_[0, linked.sum(axis=1).cumsum()], (kept.cumsum() - 1)[near[linked]]
    links = csr_array((np.ones(len(targets)), targets, starts), (len(near),) * 2)
    return csr_array(links + links.T)


def resolutions_up_to(highest: float) -> list[float]:
    """Return the resolutions of a path, the finest first."""
    return (_LOWEST * _STEP ** np.arange(np.ceil(np.log(highest / _LOWEST) / np.log(_STEP)) + 1))[
        ::-1
    ].tolist()


def community_path(graph: csr_array, resolutions: Sequence[float]) -> np.ndarray:
    """Return the (r, n) communities at each resolution. Each step joins the last one's, and refines them."""
    n, degrees, path = graph.shape[0], graph.sum(axis=1), []
    if not graph.nnz:
        return np.tile(np.arange(n), (len(resolutions), 1))
    order, labels = np.random.default_rng(0).permutation(n), louvain(graph, resolutions[0])
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    for resolution in resolutions:
        indicators = members(labels)
        labels = louvain(csr_array(indicators.T.tocsr() @ (graph @ indicators)), resolution)[labels]
        move_nodes(degrees[:, None], order, *edges, resolution / degrees.sum(), labels)
        path.append(labels := renumbered(labels))
    return np.array(path, np.int32)


def cut_shares(graph: csr_array, partitions: np.ndarray) -> np.ndarray:
    """Return the share of the graph's links that each partition cuts."""
    edges = graph.tocoo()
    cut = [edges.data @ (labels[edges.row] != labels[edges.col]) for labels in partitions]
    return np.array(cut) / edges.data.sum()
