import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, as importing an estimator does)
from threadpoolctl import threadpool_info, threadpool_limits

from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.threads import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_run_with_one_blas_thread_and_the_limit_is_lifted_afterwards():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        assert set().union(*Scheduler().map(blas_threads, [()] * 4)) <= {1}
        assert blas_threads() == before


def test_an_inner_holder_leaves_the_limit_in_place():
    with threadpool_limits(2, "blas"), one_blas_thread():
        Scheduler().map(blas_threads, [()] * 4)
        assert blas_threads() <= {1}
