"""What every kind of simulator has in common."""

import inspect
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.names import by_name

if TYPE_CHECKING:
    from distridge.numerics.discrete import Discrete
    from distridge.numerics.outputs import OutputSpace
    from distridge.numerics.space import InputSpace


class RunFailed(Exception):
    """A run gave no result. The message is the whole reason, so no traceback is kept."""


class Unavailable(RunFailed):
    """No row can run as things stand, so the campaign stops, and this row has not failed."""


@dataclass(frozen=True)
class Request:
    """What a campaign asks of its simulator. `outputs` is None until they are known.

    `discrete` has the distributions of the inputs that have no derivative, by column. `layout` says how a result
    without names is cut into outputs, once that is known.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...] | None = None
    gradient: bool = False
    vectorized: bool = False
    discrete: Mapping[int, "Discrete"] = field(default_factory=dict)
    layout: "OutputSpace | None" = None

    @classmethod
    def of(cls, space: "InputSpace", outputs: tuple[str, ...] | None, gradient: bool, vectorized: bool) -> Self:
        return cls(space.names, outputs, gradient, vectorized, space.discrete)

    @property
    def continuous(self) -> Array:
        """Whether each input has a derivative."""
        mask = np.ones(len(self.inputs), bool)
        mask[list(self.discrete)] = False
        return mask

    @property
    def differentiable(self) -> tuple[str, ...]:
        return tuple(name for column, name in enumerate(self.inputs) if column not in self.discrete)

    def named(self, x: Array) -> dict[str, Any]:
        """A row (m,) or rows (n, m) by input name, with labels and ints."""
        return by_name(x, self.inputs, self.discrete)


class Simulator(ABC):
    """A way to get results. It is pickled, and called in a child process."""

    threads: int = 1
    outputs: tuple[str, ...] | Mapping[str, Any] | None = None
    # Whether the directory of an attempt stays after its result is saved.
    keeps_successes: bool = True
    # The folder that its files move with, if that is not the one of its code.
    home: str | None = None

    @abstractmethod
    def run(self, x: Array, request: Request, directory: Path | None) -> Any:
        """The outputs at x, or the pair (outputs, gradient) if the request is for a gradient."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Everything that decides the results, by the names under which a change is reported."""

    def check(self, request: Request) -> None:
        """Raise a DistridgeError, before any run, if the request cannot be met."""
        if request.vectorized:
            raise DistridgeError(f"vectorized=True is for Python functions. {type(self).__name__} takes one row a run.")

    def live_files(self) -> list[str]:
        """The files and folders that every run reads as they are then."""
        return []

    def input_formats(self, request: Request) -> dict[str, list[str]]:
        """The format specifications that round an input on its way, by the input's name."""
        return {}

    def workspace(self, default: Path) -> Path | None:
        """The folder that holds a directory for each attempt, if the simulator needs one."""
        return None


@dataclass
class Function(Simulator):
    """It gets the row, unless `check` finds that it asks for its inputs by name."""

    function: Callable[..., Any]
    by_name: bool = False

    def run(self, x: Array, request: Request, directory: Path | None) -> Any:
        return self.function(**request.named(x)) if self.by_name else self.function(x)

    def identity(self) -> dict[str, Any]:
        return {"function": self.function}

    def check(self, request: Request) -> None:
        if not callable(self.function):
            raise DistridgeError(
                f"simulator must be a function of one row of inputs, a Command or a UMBridge, got {self.function!r}."
            )
        self.by_name = _asks_by_name(self.function, request.inputs)


def _asks_by_name(function: Callable[..., Any], inputs: Sequence[str]) -> bool:
    """True if it cannot take a row, or if its first parameter and another one are named after inputs."""
    try:
        # A wrapper that has parameters of its own may turn a row into what the wrapped function takes.
        signature = inspect.signature(function, follow_wrapped=False)
        if all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values()):
            signature = inspect.signature(function)
    except (TypeError, ValueError):
        return False
    are_inputs = [name in inputs for name in signature.parameters]
    if not _misfit(signature, None) and not (are_inputs[0] and any(are_inputs[1:])):
        return False
    if problem := _misfit(signature, **dict.fromkeys(inputs)):
        raise DistridgeError(
            f"The simulator's parameters {signature} fit neither one row nor the inputs {list(inputs[:20])} by name: "
            f"{problem}. Give it one parameter for the row, or one for each input. **others takes those it ignores."
        )
    return True


def _misfit(signature: inspect.Signature, /, *args: Any, **keywords: Any) -> str:
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        return str(error)
    return ""


def kept_outputs(outputs: str | Iterable[str] | None) -> tuple[str, ...] | Mapping[str, Any] | None:
    """The argument `outputs` of a simulator, in a form that can be read many times."""
    if outputs is None or isinstance(outputs, Mapping):
        return outputs
    return (outputs,) if isinstance(outputs, str) else tuple(outputs)


def ending(code: int) -> str:
    """How a process ended, from its return code."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name} ({signal.strsignal(-code)})"
