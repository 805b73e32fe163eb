"""The settings of BLAS and NumPy under which sums over rows run fastest."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from distridge.numerics.arrays import WIDE_ROW

_lock = threading.Lock()
_users = 0
_limit: Any = None


@cache
def _controller() -> ThreadpoolController:
    # glibc gives freed memory back to the kernel, to be faulted in again for the next tile, unless it has once
    # freed a block this large. That took half the time of some fits.
    np.empty(31 * 2**20, np.uint8)
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def tuned_numerics() -> Iterator[None]:
    """One BLAS thread, as Dask provides the parallelism and threads on top of it only contend.

    That limit holds for the whole process, so the first to enter sets it and the last to leave lifts it.
    """
    global _users, _limit
    with _lock:
        if _users == 0:
            _limit = _controller().limit(limits=1)
        _users += 1
    try:
        with np.errstate():  # Restores the buffer's size.
            np.setbufsize(WIDE_ROW)
            yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.restore_original_limits()
