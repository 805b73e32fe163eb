"""Digests of a simulator as it is in memory: the user's own code, and the data that this code refers to.

Code counts as its instructions, so comments, docstrings, layout and file names do not. Installed libraries count
by name and version. What it imports or reads as it runs is observed then.
"""

import contextlib
import copyreg
import dis
import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from distridge.simulators.contents import hashed
from distridge.simulators.noise import GENERATORS
from distridge.simulators.places import is_installed, own_place

Digests = dict[str, list[str]]

# Their state differs from one process to the next without the model changing.
STATEFUL = {"Logger", "TextIOWrapper"}
# General libraries, whose new releases compute the same things.
NEUTRAL = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", "dask", "distributed", "distridge"}
# These vary with layout, and with whether a module was imported in the same notebook cell.
INCIDENTAL = {"NOP", "PUSH_NULL", "EXTENDED_ARG", "RESUME", "PRECALL"}
JUMPS = {*dis.hasjrel, *dis.hasjabs}
LABELS = {"__doc__", "__firstlineno__", "__module__", "__qualname__", "__slotnames__", "__static_attributes__"}


class Fingerprint:
    """`digests` names each part. `modules` are the user's own importable modules that the parts come from.

    A part has two digests, and is unchanged if either is: one of its paths as they are, and one of them relative
    to the code that holds them, for a folder that has been moved as a whole. `sources` are the files of the modules
    that it uses as a whole, `home` is the folder of its first code, and `generators` are its random ones.
    """

    def __init__(self, identity: Mapping[str, Any]) -> None:
        plain, relative = (_Walk(identity, relative) for relative in (False, True))
        self.digests = {name: [digest, relative.parts[name]] for name, digest in plain.parts.items()}
        self.modules, self.generators, self.home = plain.modules, plain.generators, plain.first_home or os.getcwd()
        places = (own_place(module) or "" for module in plain.whole.values())
        self.sources = [os.path.abspath(place) for place in places if place.endswith(".py")]


def changes(old: Digests, new: Digests) -> list[str]:
    """The names of the parts that differ. Code that gains or loses a part has changed too, so those are left out."""
    return sorted(name for name in old.keys() & new.keys() if not set(old[name]) & set(new[name]))


def merged(old: Digests, new: Digests) -> Digests:
    """The first and the latest digests of each part of one simulator."""
    return old | {name: list(dict.fromkeys(old.get(name, [])[:2] + digests)) for name, digests in new.items()}


class _Walk:
    def __init__(self, identity: Mapping[str, Any], relative: bool) -> None:
        self.parts: dict[str, str] = {}
        self.modules: set[str] = set()
        self.whole: dict[str, ModuleType] = {}
        self.generators: list[Any] = []
        self.first_home: str | None = None
        self._relative = relative
        self._home = _home(vars(sys.modules["__main__"]))
        self._seen: dict[int, tuple[Any, str]] = {}
        self._mentioned: set[str] = set()
        for name, value in identity.items():
            self._part(name, value)
        # A module's file shows its edits. These show what was set in memory, wherever the module is passed.
        taken: set[tuple[str, str]] = set()
        while (
            due := {(n, a) for n, module in self.whole.items() for a in self._mentioned & vars(module).keys()} - taken
        ):
            taken |= due
            for name, attribute in sorted(due):
                self._home = _home(vars(self.whole[name]))
                self._part(f"{name}.{attribute}", vars(self.whole[name])[attribute])

    def _part(self, name: str, value: Any) -> None:
        digest = self._digest(value)
        self.parts[name] = hashed(self.parts.get(name, ""), digest)

    def _digest(self, value: Any) -> str:
        if isinstance(value, str | os.PathLike):
            text = str(value)
            for folder in self._home if self._relative else ():
                text = text.replace(folder, "\0")
            return hashed(text)
        if value is None or isinstance(value, int | float | complex | np.number):
            return repr(value)
        if id(value) not in self._seen:
            # The value is held so that its id is not reused, and the empty digest ends a cycle.
            self._seen[id(value)] = value, ""
            try:
                self._seen[id(value)] = value, hashed(*self._contents(value))
            except RecursionError:
                self._seen[id(value)] = value, "deep"
        return self._seen[id(value)][1]

    def _contents(self, value: Any) -> Iterable[Any]:
        digest = self._digest
        match value:
            case bytes() | bytearray():
                return [value]
            case np.ndarray() if not value.dtype.hasobject:
                return [str(value.dtype), str(value.shape), np.ascontiguousarray(value).reshape(-1).view(np.uint8)]
            case list() | tuple() if not self._is_own(type(value).__module__):
                return [digest(item) for item in value]
            case set() | frozenset():
                return sorted(map(digest, value))
            case Mapping() if not self._is_own(type(value).__module__):
                return [] if value is os.environ else sorted(digest(key) + digest(value[key]) for key in list(value))
            case CodeType():
                return self._code(value)
            case ModuleType():
                if own_place(value):
                    self._is_own(value.__name__)
                    self.whole[value.__name__] = value
                return [value.__name__ + _release(value.__name__)]
            case FunctionType():
                return self._function(value)
            case MethodType():
                return [digest(value.__func__), digest(value.__self__)]
            case type():
                return self._class(value)
            case property():
                return [digest(value.fget)]
            case functools.cached_property():
                return [digest(value.func)]
        if isinstance(value, GENERATORS):
            self.generators.append(value)
            return [type(value).__name__]
        if not self._is_own(type(value).__module__):
            if type(value).__name__ in STATEFUL:
                return [type(value).__name__]
            if type(value).__module__.startswith("scipy.sparse") and hasattr(value, "tocsr"):
                # Using a sparse matrix sorts it in place.
                matrix = value.tocsr(copy=True)
                matrix.sum_duplicates()
                return [digest((matrix.shape, matrix.indptr, matrix.indices, matrix.data))]
            with contextlib.suppress(Exception):
                # Compiled and cached functions, and static methods.
                return [digest(value.__wrapped__)]
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return [digest(type(value)), digest(getattr(value, "__name__", None))]
        if isinstance(recipe, str):
            return [recipe]
        # The last two entries are iterators over a container's items.
        return [digest(type(value)), digest(recipe[1:3]), *(digest(list(items or ())) for items in recipe[3:5])]

    def _function(self, function: FunctionType) -> list[str]:
        code, namespace = function.__code__, function.__globals__
        closure = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                closure[name] = cell.cell_contents
        if is_installed(code.co_filename) or code.co_filename.startswith("<frozen"):
            return [_installed_name(function), self._digest(closure)]
        self._is_own(function.__module__)
        outer, self._home = self._home, _home(namespace)
        self.first_home = self.first_home or next(iter(self._home), None)
        steps = list(_all_instructions(code))
        self._mentioned |= {s.argval for s in steps if isinstance(s.argval, str) and not s.argval.startswith("__")}
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - {"__file__", "__name__"}
        variables = {name: namespace[name] for name in used if name in namespace} | closure
        for name in sorted(variables):
            self._part(name, variables[name])
        for name in sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}):
            if release := _release(name):
                self._part(f"import {name}", release)
            # In this process it would not be read again, and so not be observed.
            self._digest(sys.modules.get(name))
        contents = [*map(self._digest, (code, function.__defaults__, function.__kwdefaults__, vars(function)))]
        self._home = outer
        return contents

    def _class(self, kind: type) -> list[str]:
        if not self._is_own(kind.__module__):
            return [_installed_name(kind)]
        # The dunder attributes that are not methods are the interpreter's own bookkeeping.
        members = {
            name: member
            for name, member in vars(kind).items()
            if name != "_abc_impl" and (isinstance(member, FunctionType) or not name.startswith("__"))
        }
        return [self._digest(members), self._digest(kind.__bases__)]

    def _code(self, code: CodeType) -> list[str]:
        every = list(dis.get_instructions(code))
        steps: list[tuple[str, Any, bool]] = []
        place = {}
        for step, following in zip(every, [*every[1:], every[-1]], strict=True):
            place[step.offset] = len(steps)
            is_label = any(each.opname == "STORE_NAME" and each.argval in LABELS for each in (step, following))
            if fused := re.findall(r"(?:LOAD|STORE)_FAST", step.opname):
                # Python 3.13 joins two of these into one instruction if they are on the same line.
                variables = step.argval if len(fused) > 1 else [step.argval]
                steps += [(name, variable, False) for name, variable in zip(fused, variables, strict=True)]
            elif step.opname not in INCIDENTAL and not is_label:
                steps.append((step.opname.replace("METHOD", "ATTR"), step.argval, step.opcode in JUMPS))
        return [name + self._digest(place.get(value) if jumps else value) for name, value, jumps in steps]

    def _is_own(self, name: str) -> bool:
        """Whether a module is the user's. If it can be imported, it is noted."""
        if name == "__main__" or name not in sys.modules:
            return True
        if not own_place(sys.modules[name]):
            return False
        self.modules.add(name)
        return True


def _home(namespace: Mapping[str, Any]) -> list[str]:
    """The ways to write the folder of a module, or the current one for a notebook. The longest comes first."""
    folder = os.path.dirname(os.path.abspath(namespace.get("__file__") or "notebook"))
    return sorted({folder, os.path.realpath(folder)} - {"/"}, key=len, reverse=True)


def _all_instructions(code: CodeType) -> Iterable[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_instructions(constant)


def _installed_name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}{_release(str(value.__module__))}"


def _release(module: str) -> str:
    """The versions of the installed packages that provide a module."""
    top = module.partition(".")[0]
    return "" if top in NEUTRAL else _versions(top)


@functools.cache
def _versions(top: str) -> str:
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
        places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
        if any(map(is_installed, places)):
            return "".join(f" {importlib.metadata.version(name)}" for name in sorted(set(_providers().get(top, ()))))
    return ""


_providers = functools.cache(importlib.metadata.packages_distributions)
