"""The settings of BLAS and NumPy under which sums over rows run fastest."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the libraries are listed)
from threadpoolctl import OpenBLASController, ThreadpoolController

from distridge.numerics.arrays import WIDE_ROW

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

_lock = threading.Lock()
_users = 0
_limit: Any = None


@cache
def _libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """The BLAS libraries whose limit holds for the whole process, and those where each thread has its own."""
    blas = ThreadpoolController().select(user_api="blas")
    shared: list[str] = []
    own: list[str] = []
    for library in blas.info():
        kind = library["internal_api"]
        is_own = kind == "mkl" or (kind == "openblas" and library["threading_layer"] == "openmp")
        (own if is_own else shared).append(library["filepath"])
    return blas.select(filepath=shared), blas.select(filepath=own)


@cache
def _reuse_freed_memory() -> None:
    """Left alone, glibc may map each tile's arrays afresh, and under Dask's worker settings it always does. Faulting
    those pages in takes longer than the arithmetic. These are the thresholds that it would adapt to at best.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**26)


@contextmanager
def tuned_numerics() -> Iterator[None]:
    """One BLAS thread, as Dask provides the parallelism and threads on top of it only contend.

    Where that limit holds for the whole process, the first to enter sets it and the last to leave lifts it.
    """
    global _users, _limit
    _reuse_freed_memory()
    shared, own = _libraries()
    with _lock:
        if _users == 0:
            _limit = shared.limit(limits=1)
            # Or threadpoolctl would ignore every other thread from now on.
            OpenBLASController.clear_controlling_thread()
        _users += 1
    try:
        with own.limit(limits=1), np.errstate():  # The latter restores the buffer's size.
            np.setbufsize(WIDE_ROW)
            yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.restore_original_limits()
                OpenBLASController.clear_controlling_thread()
