"""Digests of what decides a simulator's results: the user's own code, and the data that this code refers to.

Code counts as its instructions, so comments, docstrings, layout and file names do not. Installed libraries count
by name and version.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Container, Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

INSTALLED = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in [
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
)
# Their state differs from one session to the next without the model changing.
STATEFUL = {"Generator", "RandomState", "Random", "Logger", "TextIOWrapper"}
# General libraries, whose new releases compute the same things.
NEUTRAL = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", "dask", "distributed", "distridge"}
# These vary with layout, and with whether a module was imported in the same notebook cell.
INCIDENTAL = {"NOP", "PUSH_NULL", "EXTENDED_ARG", "RESUME", "PRECALL"}
JUMPS = {*dis.hasjrel, *dis.hasjabs}
LABELS = {"__doc__", "__firstlineno__", "__module__", "__qualname__", "__slotnames__", "__static_attributes__"}


class Fingerprint:
    """`digests` names each part. `modules` are the user's own importable modules that the parts come from.

    A part has two digests, and is unchanged if either is: one of its paths as they are, and one of them relative
    to the code that holds them, for a folder that has been moved as a whole.
    """

    def __init__(self, identity: Mapping[str, Any]) -> None:
        walks = [_Walk(identity, relative) for relative in (False, True)]
        self.modules = walks[0].modules
        self.digests = {name: [walk.parts[name] for walk in walks] for name in walks[0].parts}


def changes(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> list[str]:
    """The names of the parts that differ."""
    return sorted(name for name in {*old, *new} if not set(old.get(name, ())) & set(new.get(name, ())))


def compiled(path: str | Path) -> CodeType | bytes:
    """A Python file as code, or as it is if it does not compile here."""
    source = Path(path).read_bytes()
    try:
        return compile(source, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return source


class _Walk:
    def __init__(self, identity: Mapping[str, Any], relative: bool) -> None:
        self.parts: dict[str, str] = {}
        self.modules: set[str] = set()
        self._relative = relative
        self._home = _home(vars(sys.modules["__main__"]))
        self._seen: dict[int, tuple[Any, str]] = {}
        for name, value in identity.items():
            self._part(name, value)

    def _part(self, name: str, value: Any, attributes: Iterable[str] = ()) -> None:
        """Of a module of the user's, only the `attributes` that the code at hand mentions count."""
        if isinstance(value, ModuleType) and self._is_own(value.__name__) and name.count(".") < 4:
            for attribute in attributes:
                if attribute in vars(value) and not attribute.startswith("__"):
                    self._part(f"{name}.{attribute}", vars(value)[attribute], attributes)
            return
        digest = self._digest(value)
        self.parts[name] = _hash(self.parts.get(name, ""), digest)

    def _digest(self, value: Any) -> str:
        if isinstance(value, str | os.PathLike):
            text = str(value)
            for folder in self._home if self._relative else ():
                text = text.replace(folder, "\0")
            return _hash(text)
        if value is None or isinstance(value, int | float | complex | np.number):
            return repr(value)
        if id(value) not in self._seen:
            # The value is held so that its id is not reused, and the empty digest ends a cycle.
            self._seen[id(value)] = value, ""
            try:
                self._seen[id(value)] = value, _hash(*self._contents(value))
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
        if _is_installed(code.co_filename) or code.co_filename.startswith("<frozen"):
            return [_installed_name(function), self._digest(closure)]
        self._is_own(function.__module__)
        outer, self._home = self._home, _home(namespace)
        steps = list(_all_instructions(code))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - {"__file__", "__name__"}
        variables = {name: namespace[name] for name in used if name in namespace} | closure
        for name in sorted(set(variables) - _kept_by(steps, variables, closure)):
            self._part(name, variables[name], names)
        for name in sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}):
            self._imported(name)
        contents = [*map(self._digest, (code, function.__defaults__, function.__kwdefaults__, vars(function)))]
        self._home = outer
        return contents

    def _imported(self, name: str) -> None:
        """A module that a function imports as it runs counts as a whole file."""
        top, *below = name.split(".")
        with contextlib.suppress(ImportError, ValueError, OSError):
            spec = importlib.util.find_spec(top)
            if spec and spec.origin and spec.origin.endswith(".py") and not _is_installed(spec.origin):
                path = Path(spec.origin).parent.joinpath(*below).with_suffix(".py") if below else spec.origin
                self._part(name, compiled(path))
            elif release := _release(top):
                self._part(top, release)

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
        file = getattr(sys.modules[name], "__file__", None)
        if not file or not file.endswith(".py") or _is_installed(file):
            return False
        self.modules.add(name)
        return True


def _home(namespace: Mapping[str, Any]) -> list[str]:
    """The ways to write the folder of a module, or the current one for a notebook. The longest comes first."""
    folder = os.path.dirname(os.path.abspath(namespace.get("__file__") or "notebook"))
    return sorted({folder, os.path.realpath(folder)} - {"/"}, key=len, reverse=True)


def _kept_by(steps: list[dis.Instruction], variables: Mapping[str, Any], closure: Container[str]) -> set[str]:
    """The variables that are a function's memory and not its settings: counters, lazy handles, lists of its calls."""
    assigned = {s.argval for s in steps if s.opname == ("STORE_DEREF" if s.argval in closure else "STORE_GLOBAL")}
    return assigned | {
        step.argval
        for step, following in pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        and following.argval in ("append", "add")
        and isinstance(variables.get(step.argval), list | set)
    }


def _all_instructions(code: CodeType) -> Iterable[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_instructions(constant)


@functools.cache
def _is_installed(file: str) -> bool:
    return os.path.realpath(file).startswith(INSTALLED)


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
        if any(map(_is_installed, places)):
            return "".join(f" {importlib.metadata.version(name)}" for name in sorted(set(_providers().get(top, ()))))
    return ""


_providers = functools.cache(importlib.metadata.packages_distributions)


def _hash(*pieces: Any) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece)
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]
