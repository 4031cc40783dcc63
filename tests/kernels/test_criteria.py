import math

import numpy as np
import pytest

from daskcluster.kernels.criteria import information_criteria, knee


def test_criteria_by_hand():
    scores = information_criteria(log_likelihood=-100, entropy=7, n_parameters=5, n=math.e**3)
    assert (scores["aic"], scores["bic"], scores["icl"]) == pytest.approx((210, 215, 229))


@pytest.mark.parametrize(
    ("ks", "losses", "best"),
    [
        ([1, 2, 3, 4, 5], [100, 50, 10, 9, 8], 3),
        ([1, 2, 4, 8, 64], [100, 60, 30, 10, 0], 8),
        ([1, 2, 3, 4], [40, 30, 20, 10], 4),
        ([1, 2, 3, 4], [10, 11, 12, 50], 1),
    ],
    ids=["bend", "uneven steps", "straight", "rising"],
)
def test_knee(ks, losses, best):
    assert ks[knee(np.array(ks), np.array(losses, float))] == best
