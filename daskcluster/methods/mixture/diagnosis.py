"""Properties of the columns that make covariances singular, or a likelihood too high."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskcluster.engine.rows import Rows
from daskcluster.features.chunk import Chunk
from daskcluster.kernels.column_statistics import column_steps
from daskcluster.model.redundancy import Redundancy

# Any fit can afford the correlations of this many columns.
_FEW_COLUMNS = 128
# Relations are sought on this many rows, or on four for each column if that is more.
_SAMPLE_ROWS = 2048
# They need this many distinct complete rows beyond two for each column, or chance could give them.
_SPARE_ROWS = 10
# What a relation leaves of a column is rounding only if it is under this share of the column's deviation.
_UNEXPLAINED = 1e-2


def too_few_rows_note(rows: Rows, n_parameters: int, regularised: bool) -> str | None:
    """Say what follows if there are no more rows than columns, for components of `n_parameters` each."""
    if rows.n_rows > (d := len(rows.schema.numeric)):
        return None
    effect = (
        "covariances cannot be estimated and rest on the variance floor. Use fewer columns, prior=True, or "
        'covariance_type="diag" or "lowrank"'
        if 2 * n_parameters > d * d and not regularised
        else "chance alone can set groups of rows apart. Check the clusters on other rows"
    )
    return f"There are no more rows ({rows.n_rows}) than columns ({d}), so {effect}."


def find_redundancy(rows: Rows, dense: bool) -> Redundancy | None:
    """Return the numeric columns that are constant, or follow from earlier ones in every row.

    A sample suggests the relations, and if it suggests any, a pass checks them. Unless the fit has `dense`
    covariances, and so can afford more, only multiples of single columns are sought among many columns.
    """
    d = len(rows.schema.numeric)
    mean, deviation = rows.statistics.mean[:d], rows.statistics.deviation[:d]
    if not deviation.any():
        return None
    constant = np.flatnonzero(deviation == 0)
    # A constant has no spread of its own, and the widest column's follows the data's units.
    nominal = np.full(len(constant), deviation.max() ** 2 / 12)
    found = Redundancy(constant, constant[:0], np.zeros((len(constant), 0)), mean[constant], nominal)
    if d - len(constant) > 1 and (suggested := _suggest(rows, dense or d <= _FEW_COLUMNS)) is not None:
        relations, limits = suggested
        [misses] = rows.aggregate([partial(_misses, relations)])
        held = relations.take(misses.largest <= limits)
        found = Redundancy(
            np.r_[constant, held.derived],
            held.sources,
            np.r_[np.zeros((len(constant), len(held.sources))), held.slopes],
            np.r_[found.intercepts, held.intercepts],
            np.r_[nominal, held.slack],
        )
    return found.take(np.argsort(found.derived)) if len(found.derived) else None


def _suggest(rows: Rows, sums: bool) -> tuple[Redundancy, np.ndarray] | None:
    """Return the relations that hold in a sample, and the most by which rounding lets a row miss each."""
    d = len(rows.schema.numeric)
    size = max(_SAMPLE_ROWS, 4 * d) if sums else _SAMPLE_ROWS // 8
    values = rows.sample(size, np.random.default_rng(0)).collapse().values[:, :d]
    values = values[~np.isnan(values).any(axis=1)]
    if len(values) <= _SPARE_ROWS:
        return None
    places = np.flatnonzero(np.ptp(values, axis=0) > 0)
    centre = values[0] + (values - values[0]).mean(axis=0)
    offsets = (values - centre)[:, places]
    offsets /= (reach := np.abs(offsets).max(axis=0))
    offsets /= (spread := offsets.std(axis=0))
    groups = [np.arange(len(places))] if sums else _multiples(offsets)
    scale, steps = np.zeros(d), np.zeros(d)
    scale[places], found = reach * spread, []
    for group in groups:
        if len(values) > 2 * len(group) + _SPARE_ROWS:
            some = places[group]
            found += [
                (some[j], some[sources], slopes * scale[some[j]] / scale[some[sources]])
                for j, sources, slopes in _relations(offsets[:, group], values[:, some], scale[some])
            ]
    if not found:
        return None
    derived, sources = (
        np.array([item[0] for item in found]),
        np.unique(np.hstack([item[1] for item in found])),
    )
    slopes = np.zeros((len(derived), len(sources)))
    for line, (_, own, weights) in zip(slopes, found, strict=True):
        line[np.searchsorted(sources, own)] = weights
    involved = np.r_[derived, sources]
    steps[involved] = _steps(values[:, involved], scale[involved])
    slack = (steps[derived] ** 2 + slopes**2 @ steps[sources] ** 2) / 12
    limits = np.minimum(steps[derived] + np.abs(slopes) @ steps[sources], 5 * _UNEXPLAINED * scale[derived])
    return Redundancy(derived, sources, slopes, centre[derived] - slopes @ centre[sources], slack), limits


def _relations(
    offsets: np.ndarray, values: np.ndarray, scale: np.ndarray
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return each column that follows from earlier ones, with those and their slopes in standard units."""
    triangle = np.linalg.qr(offsets, "r") / len(offsets) ** 0.5
    if not len(suspects := np.flatnonzero(np.abs(triangle.diagonal()) < _UNEXPLAINED)):
        return []
    steps, free, found = _steps(values, scale) / scale, np.ones(len(scale), bool), []
    for j in suspects:
        earlier, top = np.flatnonzero(free[:j]), triangle[: j + 1]
        slopes = np.linalg.lstsq(top[:, earlier], top[:, j])[0]
        left = np.linalg.norm(top[:, j] - top[:, earlier] @ slopes)
        # Rounding alone leaves a twelfth of the summed squared steps, and a sample may show a little more.
        if left**2 < min(_UNEXPLAINED**2, (steps[j] ** 2 + slopes**2 @ steps[earlier] ** 2) / 8):
            # A term that is no larger than what the relation leaves owes its slope to chance.
            sources = earlier[np.abs(slopes) > max(left, 1e-10)]
            found.append((int(j), sources, np.linalg.lstsq(top[:, sources], top[:, j])[0]))
            free[j] = False
    return found


def _steps(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return column_steps(values, np.ones(len(values)), deviation)


def _multiples(offsets: np.ndarray) -> list[np.ndarray]:
    """Return the groups of standardised columns whose random projections are the same, up to their sign."""
    directions = np.random.default_rng(0).standard_normal((len(offsets), 2)) / len(offsets) ** 0.5
    keys = np.abs(offsets.T @ directions).round(8)
    _, groups, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    return [np.flatnonzero(groups.ravel() == group) for group in np.flatnonzero(sizes > 1)]


@dataclass(frozen=True)
class _Misses:
    largest: np.ndarray  #: (m,) by which a row misses each relation

    def merge(self, other: "_Misses") -> "_Misses":
        return _Misses(np.maximum(self.largest, other.largest))


def _misses(relations: Redundancy, chunk: Chunk) -> _Misses:
    errors = np.abs(chunk.values[:, relations.derived] - relations.implied(chunk.values))
    return _Misses(np.fmax.reduce(errors, axis=0, initial=0))
