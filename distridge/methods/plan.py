"""What a user asks of a fit, and what comes of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from distridge.methods.objective import Point
from distridge.methods.ridge import Settings
from distridge.methods.solvers import Status
from distridge.methods.validation import Choice
from distridge.numerics.arrays import Array

DIMS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30)


@dataclass(frozen=True, eq=False)
class Plan:
    """None leaves a setting to be chosen. `progress` wraps the dimensions as they are tried."""

    dim: int | None = None
    degree: int | None = None
    gradient_weight: float | None = None
    smoothing: float | None = None
    refine: bool | None = None
    method: str = "varpro"
    start: str | Array = "auto"
    iterations: int = 200
    validate: bool = False
    progress: Callable[[list[int]], Iterable[int]] = iter

    def settings(self) -> Settings | None:
        """The polynomial's settings, if all are given."""
        if self.dim is None or self.degree is None or self.gradient_weight is None or self.smoothing is None:
            return None
        return Settings(self.dim, self.degree, self.gradient_weight, self.smoothing, self.refine is not False)

    def dims(self, inputs: int) -> list[int]:
        return [self.dim] if self.dim else sorted({min(dim, inputs) for dim in DIMS})


@dataclass(frozen=True, eq=False)
class Outcome:
    """`parts` are the fields of a `Surrogate`, and `errors` the mean of r² over standard rows by iteration."""

    settings: Any
    parts: dict[str, Any]
    errors: list[float]
    status: Status
    choice: Choice | None
    point: Point | None = None
