"""The type of what `fit` and `load` give.

The runs decide which of three kinds that is, so a type checker cannot know. Against their union it would refuse both
`fit(path).mean()` and `fit(path)["drag"]`. So it is shown a class that is all three: whatever one of them offers
passes, with its own types, and anything else is an error.
"""

from typing import TYPE_CHECKING, Any

from distridge.analysis.optimum import Optimum
from distridge.results.field import FieldModel
from distridge.results.model import RidgeModel, RidgeModels

if TYPE_CHECKING:
    from collections.abc import Callable

    from distridge.analysis.field_sensitivities import FieldSensitivities

    class Fitted(RidgeModel, FieldModel, RidgeModels):  # type: ignore[misc]
        # Members in which the kinds differ: a curve's figures are arrays, and a mapping's optimum names its output.
        def mean(self, *, samples: int = ..., seed: int = ..., over: str = ..., extrapolate: bool = ...) -> Any: ...  # type: ignore[override]
        def std(self, *, samples: int = ..., seed: int = ..., over: str = ..., extrapolate: bool = ...) -> Any: ...  # type: ignore[override]
        def mean_interval(self, level: float = ..., **question: Any) -> tuple[Any, Any]: ...
        def std_interval(self, level: float = ..., **question: Any) -> tuple[Any, Any]: ...
        def minimize(self, output: str = ..., **options: Any) -> Optimum: ...  # type: ignore[override]
        def maximize(self, output: str = ..., **options: Any) -> Optimum: ...  # type: ignore[override]
        def __getitem__(self, output: str) -> "Fitted": ...

        sensitivities: Callable[..., FieldSensitivities]

else:
    Fitted = RidgeModel | FieldModel | RidgeModels
