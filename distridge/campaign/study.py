"""The study file: the inputs, the design and the simulator of a campaign, in TOML."""

import contextlib
import importlib
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from distridge.campaign.declarations import declared_inputs
from distridge.engine.keys import check_keys
from distridge.errors import DistridgeError
from distridge.numerics.joint import Inputs
from distridge.simulators.command import Command
from distridge.simulators.places import own_place
from distridge.simulators.umbridge import UMBridge

WORD = str | float
FILES = str | list[str] | dict[str, str]
TOP = {"store": str} | dict.fromkeys(["inputs", "correlation", "design", "simulator", "goal", "cluster"], dict)
DESIGN = {"n": int, "kind": str, "seed": int}
# The keys of [goal] that go to the loop. The others are the goal's own.
LIMITS = {"budget": int, "batch": int}
# The keys of [simulator] that go to `evaluate`, and those of each kind of simulator.
SETTINGS = {
    "gradient": bool | str,
    "step": float | dict[str, float],
    "outputs": str | list[str] | dict,
    "timeout": float,
    "retries": int,
    "give_up_after": int,
    "threads": int,
    "version": str | float,
    "untracked": str | list[str],
}
KINDS: dict[str, dict[str, Any]] = {
    "function": {"function": str, "vectorized": bool, "isolate": bool},
    "command": {
        "command": str | list[WORD] | list[list[WORD]],
        "env": dict[str, WORD | bool],
        **dict.fromkeys(["templates", "files"], FILES),
        **dict.fromkeys(["result", "reader", "workdir", "keep"], str),
    },
    "umbridge": {"umbridge": str, "model": str, "config": dict},
}


@dataclass(frozen=True)
class Study:
    """A study file. Relative paths in it start from its own folder."""

    path: Path
    tables: dict[str, Any]

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DistridgeError(f"{path} cannot be read as a TOML study file: {error}") from error
        return cls(Path(path).resolve(), check_keys(str(path), tables, TOP))

    @property
    def store(self) -> str:
        """By default the study file's name, ending in .zarr."""
        store = self.tables.get("store", self.path.with_suffix(".zarr").name)
        return store if "://" in store else str(self.path.parent / Path(store).expanduser())

    @property
    def design(self) -> dict[str, Any]:
        return check_keys("[design]", self.tables.get("design", {}), DESIGN)

    @property
    def cluster(self) -> dict[str, Any] | None:
        return self.tables.get("cluster")

    def inputs(self) -> Inputs:
        if not self.tables.get("inputs"):
            raise DistridgeError(f"{self.path} needs an [inputs] table, with lines like x = {{ uniform = [0, 1] }}.")
        try:
            return declared_inputs(self.tables["inputs"], self.tables.get("correlation", {}))
        except DistridgeError as error:
            raise DistridgeError(f"{self.path}: {error}") from error

    def inputs_if_any(self) -> Inputs | None:
        return self.inputs() if self.tables.keys() & {"inputs", "correlation"} else None

    def goal(self) -> tuple[dict[str, Any], dict[str, int]]:
        """The goal's own keywords, and its `budget` and `batch` where they are given."""
        table = dict(self.tables.get("goal", {}))
        limits = check_keys("[goal]", {key: table.pop(key) for key in LIMITS if key in table}, LIMITS)
        return ({"seed": self.design["seed"]} if "seed" in self.design else {}) | table, limits

    def simulator(self) -> tuple[Any, dict[str, Any]]:
        """The simulator, and the keyword arguments of `evaluate`."""
        table = dict(self.tables.get("simulator", {}))
        kinds = [kind for kind in KINDS if kind in table]
        if len(kinds) != 1:
            raise DistridgeError(f"[simulator] in {self.path} needs exactly one of {', '.join(KINDS)}.")
        check_keys("[simulator]", table, SETTINGS | KINDS[kinds[0]])
        target = table.pop(kinds[0])
        settings = {key: table.pop(key) for key in SETTINGS if key in table}
        if settings.get("give_up_after") == 0:
            settings["give_up_after"] = None
        if isinstance(patterns := settings.get("untracked", []), str):
            patterns = [patterns]
        settings["untracked"] = [self.path.parent / Path(pattern).expanduser() for pattern in patterns]
        if kinds == ["function"]:
            return self._function(target), settings | table
        if kinds == ["umbridge"]:
            return UMBridge(target, **table), settings
        if "reader" in table:
            if "result" in table:
                raise DistridgeError("[simulator] takes either result, a file, or reader, a function.")
            table["result"] = self._function(table.pop("reader"))
        return Command(target, base=self.path.parent, **table), settings

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """The study's modules can be imported meanwhile. They are then forgotten, as another's may have their names."""
        table = self.tables.get("simulator", {})
        folders = [str(self._located(str(table[key]))[0]) for key in ("function", "reader") if key in table]
        path, modules = list(sys.path), set(sys.modules)
        added = [folder for folder in folders if folder not in path]
        sys.path[:0] = added
        try:
            yield
        finally:
            if added:
                inside = tuple(f"{folder}/" for folder in added)
                places = {name: own_place(sys.modules[name]) or "" for name in set(sys.modules) - modules}
                for name in [name for name, place in places.items() if place.startswith(inside)]:
                    del sys.modules[name]
                sys.path[:] = path

    def _located(self, reference: str) -> tuple[Path, str, str]:
        """The folder to import from, the module and the function's name."""
        source, _, name = reference.rpartition(":")
        if not source or not name:
            raise DistridgeError(f"A function is named as 'module:name' or 'file.py:name', got {reference!r}.")
        if source.endswith(".py"):
            return (self.path.parent / source).parent.resolve(), Path(source).stem, name
        return self.path.parent, source, name

    def _function(self, reference: str) -> Any:
        _, source, name = self._located(reference)
        try:
            with self.importable():
                module = importlib.import_module(source)
        except Exception as error:
            raise DistridgeError(f"{reference} could not be imported: {type(error).__name__}: {error}") from error
        if not hasattr(module, name):
            raise DistridgeError(f"{getattr(module, '__file__', source)} has no {name!r}. Check the study file.")
        return getattr(module, name)


def store_of(source: str) -> str:
    """That of a study file, or else the store itself."""
    return Study.read(source).store if source.endswith(".toml") else source
