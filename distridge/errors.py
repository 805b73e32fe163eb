"""The error type, and the argument checks that every public call shares."""

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class DistridgeError(Exception):
    """Bad input or a damaged store. The message names the cause and the remedy.

    Example:
        >>> try:
        ...     dr.load("nowhere.zarr")
        ... except dr.DistridgeError as error:
        ...     print(type(error).__name__)
        DistridgeError
    """


class ConstantOutputError(DistridgeError):
    """An output has one `value` in every run."""

    value = math.nan


class TooFewRowsError(DistridgeError):
    """The runs cannot determine the model, though they might a smaller one."""

    def __str__(self) -> str:
        return f"Too few rows: {super().__str__()}"


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DistridgeError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, least: float = -math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or value < least:
        rule = f" of at least {least:g}" if math.isfinite(least) else ""
        raise DistridgeError(f"{name} must be a finite number{rule}, got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise DistridgeError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DistridgeError(
            f"This needs {module}, which did not import ({error}). "
            f'In the distridge checkout, run: pip install ".[{extra}]"'
        ) from error
