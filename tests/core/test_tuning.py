import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from distridge.engine.tuning import tuned_numerics

# Counts the pages that are faulted in as an array of 2 MiB, or 512 pages, is made 20 times.
COUNTING = """
import resource, numpy as np, distridge as dr
from distridge.engine.allocator import reuse_freed_memory
from distridge.engine.tuning import tuned_numerics

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        np.ones(2**18)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
"""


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


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is tuned")
def test_passes_reuse_memory_and_leave_the_allocator_as_it_was():
    steps = """
with tuned_numerics():
    print(faults())
x = np.random.default_rng(0).normal(size=(50, 3))
dr.fit(dr.Samples(x, x[:, 0] ** 2), dim=1, degree=2)
print(faults())
reuse_freed_memory()
print(faults())
"""
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", COUNTING + steps], env=environment)
    during, after, in_our_own = map(int, printed.split())
    assert after > 5 * max(during, in_our_own)
