from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from distridge.engine.tuning import tuned_numerics


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_any_thread_can_limit_blas_and_the_last_to_leave_restores_it():
    if (before := blas_threads()) <= {1}:
        pytest.skip("BLAS has one thread here anyway")
    with tuned_numerics():
        assert blas_threads() == {1}
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        entered = [(thread, tuned_numerics()) for thread in (one, other)]
        for thread, context in entered:
            thread.submit(context.__enter__).result()
        for thread, context in entered:
            assert thread.submit(blas_threads).result() == {1}
            thread.submit(context.__exit__, None, None, None).result()
        assert [thread.submit(blas_threads).result() for thread in (one, other)] == [before] * 2
        assert blas_threads() == before
        with threadpool_limits(1):
            assert blas_threads() == {1}
