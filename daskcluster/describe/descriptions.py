"""What tells each cluster from the others, in the input's units: "mean dep_delay 34 (all: 13)"."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from daskcluster.describe.clusters import Clusters, highest
from daskcluster.describe.figures import MEDIAN
from daskcluster.describe.wording import left_to_right, level_text, number, whole_percent

_MOST_TRAITS = 3
# A cluster is compared with this many of the largest, in the features where it stands out most.
_MOST_RIVALS, _MOST_FEATURES = 100, 64
# A trait after the first must part the cluster from some other by this many standard deviations.
_NOTABLE = 0.5
# The spread is told too where it differs from that of all rows, and the centre is within this many of theirs.
_CENTRAL = 0.25


def traits(clusters: Clusters) -> list[list[str]]:
    """A few for each cluster, the most telling first. No two clusters have the same."""
    if len(clusters) == 1:
        return [["all rows"]]
    rivals = clusters.largest(_MOST_RIVALS)
    features = [list(_features(clusters, k, rivals[rivals != k])) for k in range(len(clusters))]

    found, twins = [], dict[tuple[str, ...], int]()
    for k, chosen in enumerate(features):
        own = tuple(
            _number(clusters, k, j) if j < clusters.n_numeric else _level(clusters, k, j) for j in chosen
        )
        found.append([*own, *([f"much like cluster {twins[own]}"] if own in twins else [])])
        twins[own] = clusters.ids[k]
    return found


def _features(clusters: Clusters, k: int, rivals: np.ndarray) -> Iterator[int]:
    """Features, each chosen to part the cluster from those that the earlier ones left it like."""
    features, d = highest(np.abs(clusters.scores[k]), _MOST_FEATURES), clusters.n_numeric
    gaps, scores = clusters.separations(np.array([k]), rivals, features)[0], clusters.scores[k, features]
    weights = (clusters.weights[rivals] + 1e-12) / (clusters.weights[rivals].max() + 1e-12)
    # A reader learns less from a figure that is also that of all rows, or from a level that is lacking.
    appeal = np.clip(2 * np.abs(scores) / (np.abs(scores).max() + 1e-12), 0.1, 1)
    appeal[(features >= d) & (scores < 0)] /= 2
    # Medians may agree where centres differ, as in a column that is mostly zero.
    numeric, averages = features < d, clusters.figures.averages
    appeal[numeric] /= np.where(averages[k, features[numeric]] == averages[-1, features[numeric]], 2, 1)
    overlaps, left = np.exp(-(gaps**2) / 8), np.ones((len(rivals), 1))
    # Once the cluster is told from all others, further traits are ranked by their own strength.
    strengths = 0.05 * np.average(gaps / (gaps + 4), 0, weights)
    levels = (features >= d) & (np.abs(scores) >= _CENTRAL)
    for place in range(1, _MOST_TRAITS + 1):
        if place == _MOST_TRAITS and (weights * left[:, 0]).max() < 0.5 and (appeal * levels).any():
            # Correlated numbers would otherwise take every place.
            appeal *= levels
        best = int((appeal * (weights @ np.maximum(left - overlaps, 0) + strengths + 1e-12)).argmax())
        yield int(features[best])
        left = np.minimum(left, overlaps[:, [best]])
        appeal *= (clusters.owners[features] != clusters.owners[features[best]]) & (
            gaps.max(axis=0) >= _NOTABLE
        )
        levels &= features[best] < d
        if not appeal.any():
            return


def _level(clusters: Clusters, k: int, j: int) -> str:
    schema, column, d = clusters.schema, clusters.owners[j], clusters.n_numeric
    label = schema.levels[column - d].labels[j - clusters.spans[column].start]
    own, overall = map(whole_percent, clusters.shares[[k, -1], j - d])
    source = "" if clusters.figures.n_sampled is None else "in a sample, "
    if np.isnan(clusters.figures.shares[k, j - d]):
        source = "fitted share of "
    return f"{source}{left_to_right(schema.columns[column])} {level_text(label)} {own} (all: {overall})"


def _number(clusters: Clusters, k: int, j: int) -> str:
    """Word a column's mean or median, or its fitted centre where the model has no figure of the rows."""
    figures, sign = clusters.figures, " ± "
    if np.isnan(figures.averages[k, j]):
        statistic, step = "fitted centre of", clusters.resolutions[j]
        pairs = (clusters.input_centres[k, j], clusters.input_spreads[k, j]), clusters.input_overall[:, j]
        texts = [(number(centre, step), number(spread, step)) for centre, spread in pairs]
    else:
        statistic = figures.statistics[j]
        sign = ", IQR " if statistic == MEDIAN else sign
        statistic = f"normalised {statistic}" if clusters.schema.unit else statistic
        statistic = statistic if figures.n_sampled is None else f"sample {statistic}"
        texts = [
            (number(average, spread), number(spread, spread)) if spread else (f"{average:z,.10g}", "0")
            for average, spread in zip(figures.averages[[k, -1], j], figures.spreads[[k, -1], j], strict=True)
        ]
    ratio = clusters.variances[k, j] / clusters.scale[j] ** 2
    wide = ratio > 2 or (abs(clusters.scores[k, j]) < _CENTRAL and ratio < 0.5)
    own, overall = (sign.join(text) if wide else text[0] for text in texts)
    return f"{statistic} {left_to_right(clusters.schema.columns[j])} {own} (all: {overall})"
