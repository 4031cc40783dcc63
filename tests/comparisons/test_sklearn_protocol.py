from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskcluster.estimators.registry import ESTIMATORS
from tests.support.expectations import allow_warnings


def expected_failures(estimator):
    failures = {"check_fit1d": "A one-dimensional array is one column, not an error."}
    if hasattr(estimator, "predict_proba") and get_tags(estimator).input_tags.sparse:
        reason = "The check takes any estimator that has predict_proba for a classifier."
        failures |= dict.fromkeys(["check_estimator_sparse_array", "check_estimator_sparse_matrix"], reason)
        failures["check_sample_weight_equivalence_on_sparse_data"] = "One heavy row is not five rows."
    return failures


@parametrize_with_checks(
    [kind() for kind in ESTIMATORS.values()],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    # The checks fit tiny and singular inputs, about which the estimators rightly warn.
    with allow_warnings(
        "form one cl",
        "no more rows",
        "Degenerate",
        "clusters have rows",
        "Dropped 9 of 30",
        "that are all zeros",
    ):
        check(estimator)
