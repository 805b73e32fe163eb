"""The settings of BLAS and NumPy under which sums over rows run fastest."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the libraries are listed)
from threadpoolctl import OpenBLASController, ThreadpoolController

from distridge.numerics.arrays import WIDE_ROW

# Each piece is too small for glibc to map it, and together they fit in one thread's heap.
PIECE_BYTES, PIECES = 120_000, 400
LARGE_ARRAY_BYTES = 2**23

_thread = threading.local()
_lock = threading.Lock()
_users = 0
_usual: list[int] = []


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """The BLAS libraries whose limit holds for the whole process, and those where each thread has its own."""
    blas = ThreadpoolController().select(user_api="blas")
    shared: list[str] = []
    own: list[str] = []
    for library in blas.info():
        kind = library["internal_api"]
        is_own = kind == "mkl" or (kind == "openblas" and library["threading_layer"] == "openmp")
        (own if is_own else shared).append(library["filepath"])
    return blas.select(filepath=shared).lib_controllers, blas.select(filepath=own).lib_controllers


def _set_threads(libraries: list[Any], counts: Iterable[int]) -> list[int]:
    """Gives the counts that they had. threadpoolctl's `limit` describes every library anew, which a small fit feels."""
    before = [library.get_num_threads() for library in libraries]
    for library, count in zip(libraries, counts, strict=False):
        library.set_num_threads(count)
    # Or threadpoolctl would ignore every other thread from now on.
    OpenBLASController.clear_controlling_thread()
    return before


@cache
def _free_one_large_array() -> None:
    """glibc maps every array afresh that is larger than any freed so far, and faulting the pages in takes longer than a
    small fit's arithmetic. It adapts to this one as it does to any of the user's. No page of it is touched.
    """
    np.empty(LARGE_ARRAY_BYTES, np.uint8)


@contextmanager
def _room_in_heap() -> Iterator[None]:
    """A gap in this thread's heap for each tile's arrays to reuse. It changes no setting, and is given back.

    With the variable that Dask gives its workers, glibc maps every large array afresh, and faulting the pages in
    takes longer than the arithmetic. But it uses a gap first, and trims only above the last piece in use.
    """
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ or hasattr(_thread, "last_piece"):
        yield
        return
    _thread.last_piece = [np.empty(PIECE_BYTES, np.uint8) for _ in range(PIECES)][-1]
    try:
        yield
    finally:
        del _thread.last_piece


@contextmanager
def tuned_numerics() -> Iterator[None]:
    """One BLAS thread, as Dask provides the parallelism and threads on top of it only contend.

    Where that limit holds for the whole process, the first to enter sets it and the last to leave lifts it.
    """
    global _users, _usual
    _free_one_large_array()
    shared, own = _libraries()
    with _lock:
        if _users == 0:
            _usual = _set_threads(shared, repeat(1))
        _users += 1
    usual_here = own and _set_threads(own, repeat(1))
    try:
        with _room_in_heap(), np.errstate():  # The latter restores the buffer's size.
            np.setbufsize(WIDE_ROW)
            yield
    finally:
        if own:
            _set_threads(own, usual_here)
        with _lock:
            _users -= 1
            if _users == 0:
                _set_threads(shared, _usual)


@contextmanager
def all_cores() -> Iterator[None]:
    """Within `tuned_numerics`: the user's own BLAS threads, for a large factorisation while no task runs."""
    with _lock:
        _set_threads(_libraries()[0], _usual)
    try:
        yield
    finally:
        with _lock:
            _set_threads(_libraries()[0], repeat(1))
