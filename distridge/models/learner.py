"""What every kind of model offers: a learner, and what comes of its fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, predicted
from distridge.numerics.state import stored
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData

# Squared errors below this share of the output's variance are no reason for a larger model.
NEGLIGIBLE = 1e-10
# A cubic's squared gradient is this many times its squared value, with inputs of unit variance.
GRADIENT_TO_VALUE = 3

# Like `map`, and free to work on several items at once.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Convergence(StrEnum):
    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    STALLED = "stalled"

    @property
    def advice(self) -> str:
        return {
            Convergence.CONVERGED: "",
            Convergence.ITERATION_LIMIT: "The fit did not converge within max_iterations. Raise it, or lower dim.",
            Convergence.STALLED: "The fit did not converge: no step lowered the residual. Lower the degree or dim.",
        }[self]


class HasSettings:
    """Each of the `settings` is an attribute too. Those that the model's kind lacks are None."""

    settings: Mapping[str, Any]

    if TYPE_CHECKING:
        # A type checker would take `__getattr__` to allow any name.
        @property
        def dim(self) -> Any: ...

        degree = gradient_weight = smoothing = refined = dim
    else:

        def __getattr__(self, name: str) -> Any:
            if name not in ("dim", "degree", "gradient_weight", "smoothing", "refined"):
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            return self.settings.get(name)

    def _flat(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "settings"} | dict(self.settings)


@stored("candidate", 1, "settings validation_rmse standard_error chosen")
@dataclass(frozen=True)
class Candidate(HasSettings):
    """A model that the search tried, with the error by which it was judged. That flatters the chosen one."""

    settings: Mapping[str, Any]
    validation_rmse: float
    standard_error: float
    chosen: bool

    def scaled(self, factor: float) -> Self:
        return replace(self, validation_rmse=factor * self.validation_rmse, standard_error=factor * self.standard_error)

    def to_dict(self) -> dict[str, Any]:
        return self._flat()


@stored("member", 1, "name weight validation_rmse")
@dataclass(frozen=True)
class Member:
    """A kind of model that was tried for a blend. One that was dropped early has the error of its first folds."""

    name: str
    weight: float
    validation_rmse: float


@dataclass(frozen=True, eq=False)
class Validation:
    """The held-out rows of all folds, one fold after another, with what was predicted of them."""

    rows: Rows
    predicted: Array
    uncertainty: Array

    @property
    def error(self) -> float:
        """The mean squared residual."""
        return float(np.average((self.rows.f - self.predicted) ** 2, weights=self.rows.weights))


def squared_error(predictor: Predictor, rows: Rows) -> float:
    """Its weighted mean."""
    return float(np.average((rows.f - predicted(predictor, rows.x)) ** 2, weights=rows.weight))


class Explanation(NamedTuple):
    learner: "Learner"
    fitted: "Fitted"


@dataclass(frozen=True, eq=False)
class Fitted:
    """A predictor of standard rows, and how it came about.

    Attributes:
        settings: what the learner was given or chose, under its own names.
        errors: the mean of r² over the rows, at the start and after each iteration.
        memory: whatever lets the same learner start warm.
        ridge: the best pure ridge, if this is not one.
        may_be_floored: False where the user asked for a polynomial, which must stay one.
        validation: its cross-validation, if the fit has made that on the way.
        left_out: for a fit to more rows than the data's `sample`, its prediction at each of those without that row.
    """

    predictor: Predictor
    settings: Mapping[str, Any]
    errors: list[float]
    status: Convergence
    candidates: tuple[Candidate, ...] = ()
    notes: tuple[str, ...] = ()
    memory: Any = None
    members: tuple[Member, ...] = ()
    ridge: Explanation | None = None
    may_be_floored: bool = True
    validation: Validation | None = None
    left_out: Array | None = None


class Learner(Protocol):
    """A frozen description of a kind of model, with its own settings."""

    @property
    def chooses(self) -> bool:
        """Whether it leaves anything to be chosen from the data, which then calls for validation."""

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        """The learner and the data made ready for each other, or an error if its settings cannot work on them.

        `lower` takes directions among the inputs to the data's coordinates. `zero` is the user's 0, standardised.
        """

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        """`warm` is this learner's fit to a superset of the rows. It may save work, and must give no row away."""
