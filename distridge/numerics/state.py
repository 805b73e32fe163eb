"""The stored state of a model's parts. Each kind has a name, a version and keys that outlive any renaming in the code.

A state is `{"kind": ..., "version": ..., key: value, ...}`. Its values are states, arrays, lists, or plain JSON.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from distridge.errors import DistridgeError

State = dict[str, Any]
Class = TypeVar("Class", bound=type)
Migration = Callable[[State], State]


@dataclass(frozen=True)
class _Kind:
    name: str
    version: int
    build: type
    attributes: Mapping[str, str]


_BY_NAME: dict[str, _Kind] = {}
_BY_CLASS: dict[type, _Kind] = {}
_MIGRATIONS: dict[tuple[str, int], Migration] = {}


def stored(name: str, version: int, keys: str, **renamed: str) -> Callable[[Class], Class]:
    """Declares a class's state. `keys` are also its attributes and arguments; `renamed` maps a key to another one."""

    def declare(build: Class) -> Class:
        _BY_NAME[name] = _BY_CLASS[build] = _Kind(name, version, build, {key: key for key in keys.split()} | renamed)
        return build

    return declare


def migration(name: str, version: int) -> Callable[[Migration], Migration]:
    """Declares how a state of this kind and version becomes a newer one, which may be of another kind."""
    return lambda step: _MIGRATIONS.setdefault((name, version), step)


def to_state(value: Any) -> Any:
    if kind := _BY_CLASS.get(type(value)):
        values = {key: to_state(getattr(value, attribute)) for key, attribute in kind.attributes.items()}
        return {"kind": kind.name, "version": kind.version, **values}
    if isinstance(value, tuple):
        return [to_state(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_state(state: Any) -> Any:
    if isinstance(state, list):
        return tuple(map(from_state, state))
    if not (isinstance(state, dict) and "version" in state):
        return state
    while step := _MIGRATIONS.get((state["kind"], state["version"])):
        state = step(state)
    kind = _BY_NAME.get(state["kind"])
    if kind is None or kind.version != state["version"]:
        raise DistridgeError(
            f"The model has a part {state['kind']!r} of version {state['version']}, which this distridge does not "
            "know. Upgrade distridge."
        )
    return kind.build(**{attribute: from_state(state[key]) for key, attribute in kind.attributes.items()})
