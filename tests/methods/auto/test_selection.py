"""Choosing among given partitions, and nesting others with the choice."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from daskcluster.methods.auto.constants import Constants
from daskcluster.methods.auto.embedding import Embedding
from daskcluster.methods.auto.ensemble import Ensemble
from daskcluster.methods.auto.selection import PreviousLabels, Selector, nest

N = 1200
FINE = np.arange(N) % 4
COARSE = FINE // 2
NOISE = np.random.default_rng(0).normal(size=(N, 6))
#: Two pairs of clusters.
PAIRS = NOISE + np.outer([0, 7, 40, 47], np.eye(6)[0])[FINE]


def ensemble(*partitions, error=0.02):
    """Five views that each propose all `partitions`, with some rows of all but the first misplaced."""
    generator, views = np.random.default_rng(1), []
    for _ in range(5):
        view = np.array(partitions, np.int16)
        for labels in view[1:]:
            wrong = generator.random(N) < error
            labels[wrong] = generator.permutation(labels[wrong])
        views.append(view)
    return Ensemble(views)


def selector(points, views, precedent=None):
    embedding = Embedding(None, points, points, np.empty(0), np.empty(0), of_levels=False)
    return Selector(embedding, views, Constants(), precedent)


def test_a_finer_partition_wins_where_valleys_bear_it_out():
    assert adjusted_rand_score(FINE, selector(PAIRS, ensemble(COARSE, FINE)).natural()) > 0.99


def test_slices_lose_though_the_views_agree_on_them():
    sliced = 2 * FINE + (NOISE[:, 1] > 0)
    assert adjusted_rand_score(FINE, selector(PAIRS, ensemble(sliced, FINE, error=0)).natural()) == 1


def test_a_finer_partition_loses_where_the_views_disagree_on_it():
    assert adjusted_rand_score(COARSE, selector(PAIRS, ensemble(COARSE, FINE, error=0.2)).natural()) == 1


def test_halves_of_one_cloud_are_one_cluster():
    assert not selector(NOISE, ensemble(NOISE[:, 0] > 0)).natural().any()


def test_a_given_count_passes_over_a_sliver_of_a_cloud():
    halves = NOISE[:, 0] > 0
    views = ensemble(NOISE[:, 1] > 2.3, halves, error=0.2)
    assert adjusted_rand_score(halves, selector(NOISE, views).with_count(2)) > 0.9


def test_a_given_count_keeps_a_small_group_that_lies_apart():
    far = np.arange(N) < 20
    views = ensemble(far, NOISE[:, 0] > 0, error=0.2)
    assert adjusted_rand_score(far, selector(NOISE + 20 * far[:, None], views).with_count(2)) == 1


@pytest.mark.parametrize("k", [1, 3, 9])
def test_any_count_can_be_given(k):
    assert len(set(selector(PAIRS, ensemble(COARSE, FINE)).with_count(k))) == k


def test_a_refit_keeps_a_coarser_resolution_that_still_holds():
    precedent = PreviousLabels(COARSE, np.ones(N, bool))
    assert adjusted_rand_score(COARSE, selector(PAIRS, ensemble(COARSE, FINE), precedent).natural()) == 1


def test_a_refit_is_free_about_rows_that_the_earlier_model_never_saw():
    precedent = PreviousLabels(np.minimum(FINE, 2), FINE < 3)
    assert adjusted_rand_score(FINE, selector(PAIRS, ensemble(COARSE, FINE), precedent).natural()) > 0.99


@pytest.mark.parametrize("default", [COARSE, FINE], ids=["coarse", "fine"])
def test_resolutions_nest_and_hold_what_the_views_agree_on(default):
    pieces, nesting = nest(ensemble(COARSE, FINE, error=0), default, Constants())
    levels = nesting.levels[:, pieces]
    assert adjusted_rand_score(default, levels[nesting.chosen]) == 1
    for wanted in (COARSE, FINE):
        place = nesting.counts.index(wanted.max() + 1)
        assert adjusted_rand_score(wanted, levels[place]) == 1
        assert nesting.agreements[place] == 1
    for coarse, fine in pairwise(levels):
        assert len(set(zip(coarse, fine, strict=True))) == len(set(fine))
    for k, level in zip(nesting.counts, nesting.levels, strict=True):
        assert adjusted_rand_score(level, nesting.hierarchy.cut(k)) == 1
