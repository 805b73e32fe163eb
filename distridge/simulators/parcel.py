"""A simulator packed for the journey to a child process on any worker."""

import ast
import contextlib
import functools
import io
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

import cloudpickle

from distridge.errors import DistridgeError
from distridge.simulators.base import Simulator
from distridge.simulators.fingerprint import Digests, Fingerprint, changes
from distridge.simulators.noise import reseed

_registry = threading.Lock()
_Cached = type(functools.cache(print))


@dataclass(frozen=True, repr=False)
class Parcel:
    """Pickles of a simulator to try in turn, each with whether it imports the user's own modules by name.

    By value, those modules travel as they are in the driver's memory, so workers need not see their files and an
    edit cannot reach a running campaign. What is imported by name must match the driver's `digests`.
    """

    pickles: list[tuple[bytes, bool]]
    digests: Digests
    is_random: bool
    search_path: list[str]
    directory: str

    @classmethod
    def of(cls, simulator: Simulator, fingerprint: Fingerprint) -> Self:
        modules = [sys.modules[name] for name in fingerprint.modules]
        ways = [True, False] if any(map(_wants_importing, modules)) else [False, True] if modules else [False]
        pickles, problem = [], ""
        for by_name in ways:
            try:
                pickles.append((_pickled(simulator, () if by_name else modules), by_name))
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
        if not pickles:
            raise DistridgeError(
                f"The simulator cannot be sent to another process ({problem}). Create what cannot be pickled "
                "inside the function, or pass isolate=False to run it in this process."
            )
        search_path = [*map(os.path.abspath, sys.path), fingerprint.home]
        return cls(pickles, fingerprint.digests, bool(fingerprint.generators), search_path, os.getcwd())

    def load(self) -> Simulator:
        for way in self.pickles[:-1]:
            with contextlib.suppress(Exception):
                return self._load(*way)
        return self._load(*self.pickles[-1])

    def _load(self, content: bytes, by_name: bool) -> Simulator:
        simulator = pickle.loads(content)
        if not (by_name or self.is_random):
            return simulator
        fingerprint = Fingerprint(simulator.identity())
        if by_name and (changed := changes(self.digests, fingerprint.digests)):
            raise DistridgeError(
                f"Imported here, the simulator differs from the one given to evaluate in: {', '.join(changed)}. "
                "Restart Python if its module was edited, and pass settings as arguments, not by changing the module."
            )
        for generator in fingerprint.generators:
            reseed(generator)
        return simulator


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the file name of code, and tracebacks need it.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        # A cached function is pickled by name, and no other process can look up a script's or a closure's.
        if isinstance(value, _Cached) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _is_importable(function: Any) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return function.__module__ not in by_value and "<" not in function.__qualname__


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


def _pickled(simulator: Simulator, by_value: Collection[ModuleType]) -> bytes:
    with _registry, contextlib.ExitStack() as registered, io.BytesIO() as file:
        for module in by_value:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file).dump(simulator)
        return file.getvalue()


def _wants_importing(module: ModuleType) -> bool:
    """Whether a copy would miss something: set-up that the module does on import, or a pool that finds it by name."""
    if getattr(module.__spec__, "_initializing", False):
        # The campaign itself is part of what this module does on import.
        return False
    try:
        tree = ast.parse(Path(getattr(module, "__file__", None) or "").read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    calls = any(isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) for node in tree.body)
    targets = (target for node in tree.body if isinstance(node, ast.Assign) for target in node.targets)
    imports = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    return (
        calls
        or any(isinstance(target, ast.Attribute | ast.Subscript) for target in targets)
        or any("multiprocessing" in line or "concurrent" in line for line in imports)
    )
