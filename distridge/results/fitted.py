"""The type of what `fit` and `load` give.

The runs decide which of three kinds that is, so a type checker cannot know. Against their union it would refuse both
`fit(path).mean()` and `fit(path)["drag"]`. So it is shown a class that is all three: whatever one of them offers
passes, with its own types, and anything else is an error.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from distridge.analysis.field_sensitivities import FieldSensitivities
from distridge.analysis.optimum import Optimum
from distridge.results.field import FieldModel
from distridge.results.model import RidgeModel, RidgeModels

if TYPE_CHECKING:

    class Question(TypedDict, total=False):
        samples: int
        seed: int
        over: str
        extrapolate: bool

    class Measures(Question, total=False):
        groups: Mapping[str, Iterable[str]] | None
        second_order: bool
        method: str
        level: float

    class Search(TypedDict, total=False):
        constraints: Any
        bounds: Any
        within_data: bool
        region: float
        starts: int | None
        seed: int
        extrapolate: bool

    class Fitted(RidgeModel, FieldModel, RidgeModels):  # type: ignore[misc]
        """Where the kinds differ: a curve's figures are arrays, and a mapping's optimum names its output."""

        def mean(self, **question: Unpack[Question]) -> Any: ...  # type: ignore[override]
        def std(self, **question: Unpack[Question]) -> Any: ...  # type: ignore[override]
        def mean_interval(self, level: float = ..., **question: Any) -> tuple[Any, Any]: ...
        def std_interval(self, level: float = ..., **question: Any) -> tuple[Any, Any]: ...
        def sensitivities(self, dim: int | None = ..., **measures: Unpack[Measures]) -> FieldSensitivities: ...  # type: ignore[override]
        def minimize(self, output: str = ..., **search: Unpack[Search]) -> Optimum: ...  # type: ignore[override]
        def maximize(self, output: str = ..., **search: Unpack[Search]) -> Optimum: ...  # type: ignore[override]
        def __getitem__(self, output: str) -> "Fitted": ...

else:
    Fitted = RidgeModel | FieldModel | RidgeModels
