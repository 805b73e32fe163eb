"""What every kind of simulator has in common."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array


class RunFailed(Exception):
    """A run gave no result. The message is the whole reason, so no traceback is kept."""


class Unavailable(RunFailed):
    """No row can run as things stand, so the campaign stops, and this row has not failed."""


@dataclass(frozen=True)
class Request:
    """What a campaign asks of its simulator. `outputs` is None until they are known."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...] | None = None
    gradient: bool = False
    vectorized: bool = False


class Simulator(ABC):
    """A way to get results. It is pickled, and called in a child process."""

    threads: int = 1
    outputs: tuple[str, ...] | None = None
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


@dataclass(frozen=True)
class Function(Simulator):
    function: Callable[[Array], Any]

    def run(self, x: Array, request: Request, directory: Path | None) -> Any:
        return self.function(x)

    def identity(self) -> dict[str, Any]:
        return {"function": self.function}

    def check(self, request: Request) -> None:
        if not callable(self.function):
            raise DistridgeError(
                f"simulator must be a function of one row of inputs, a Command or a UMBridge, got {self.function!r}."
            )


def ending(code: int) -> str:
    """How a process ended, from its return code."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name} ({signal.strsignal(-code)})"
