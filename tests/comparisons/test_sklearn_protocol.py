from sklearn.utils.estimator_checks import parametrize_with_checks

from daskcluster.estimators.api import ESTIMATORS
from tests.support.expectations import allow_warnings


@parametrize_with_checks(
    [kind() for kind in ESTIMATORS.values()],
    expected_failed_checks=lambda _: {"check_fit1d": "A one-dimensional array is one column, not an error."},
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    # The checks fit tiny and singular inputs, about which the estimators rightly warn.
    with allow_warnings("form one cl", "no more rows", "Degenerate", "clusters have rows", "Dropped 9 of 30"):
        check(estimator)
