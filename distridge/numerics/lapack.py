"""Large factorisations that let other threads run.

SciPy's Python wrappers of LAPACK hold the GIL, so folds on threads would take turns. Its Cython interface has the same
routines as function pointers, and ctypes releases the GIL around those. Each works in place, on the lower triangle of
a square float64 matrix in Fortran's order.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

from distridge.numerics.arrays import Array

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str, arguments: int) -> Any:
    capsule = cython_lapack.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(_pointer(capsule, _name(capsule)))


def _call(name: str, *arguments: bytes | int | Array) -> bool:
    """Whether it succeeded."""

    def passed(value: bytes | int | Array) -> Any:
        if isinstance(value, np.ndarray):
            assert value.flags.f_contiguous
            assert value.dtype == np.float64
            return value.ctypes.data
        return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value

    status = ctypes.c_int()
    _routine(name, len(arguments) + 1)(*map(passed, arguments), ctypes.byref(status))
    return status.value == 0


def factor(matrix: Array, triangle: bytes = b"L") -> bool:
    """Cholesky's. False if the matrix is not positive definite."""
    return _call("dpotrf", triangle, len(matrix), matrix, len(matrix))


def invert(factored: Array, triangle: bytes = b"L") -> None:
    """From the factor to the inverse of its matrix."""
    _call("dpotri", triangle, len(factored), factored, len(factored))


def solve(factored: Array, right: Array, transposed: bool) -> None:
    """With the factor, or its transpose, for each column of `right`."""
    size = len(factored)
    _call("dtrtrs", b"L", b"T" if transposed else b"N", b"N", size, right.size // size, factored, size, right, size)
