"""A polynomial ridge's settings: all of them, and those that a user gives."""

from dataclasses import dataclass
from typing import Any

from distridge.numerics.arrays import Array
from distridge.numerics.basis import term_count

DIMS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30)


@dataclass(frozen=True)
class Settings:
    dim: int
    degree: int
    gradient_weight: float
    smoothing: float
    refined: bool

    def unknowns(self, inputs: int) -> int:
        """The coefficients, and the angles of the directions if those are fitted too."""
        angles = (self.dim if self.degree > 1 else 1) * (inputs - self.dim)
        return term_count(self.dim, self.degree) + self.refined * angles

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True, eq=False)
class Given:
    """None leaves a setting to be chosen."""

    dim: int | None = None
    degree: int | None = None
    gradient_weight: float | None = None
    smoothing: float | None = None
    refine: bool | None = None
    method: str = "varpro"
    start: str | Array = "auto"
    max_iterations: int = 200

    def complete(self) -> Settings | None:
        if self.dim is None or self.degree is None or self.gradient_weight is None or self.smoothing is None:
            return None
        return Settings(self.dim, self.degree, self.gradient_weight, self.smoothing, self.refine is not False)

    def dims(self, inputs: int) -> list[int]:
        return [self.dim] if self.dim else sorted({min(dim, inputs) for dim in DIMS})
