import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskcluster.estimators.methods import METHODS


# The checks fit tiny and singular inputs, about which the estimators rightly warn.
@pytest.mark.filterwarnings("ignore::daskcluster.errors.DaskclusterWarning")
@parametrize_with_checks(
    [kind() for kind in METHODS.values()],
    expected_failed_checks=lambda _: {"check_fit1d": "A one-dimensional array is one column, not an error."},
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)
