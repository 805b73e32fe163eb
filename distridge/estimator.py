"""`fit` as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from distridge.data.samples import Samples
from distridge.errors import DistridgeError, TooFewRowsError, import_extra
from distridge.fitting import fit
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.labels import in_input_order, is_xarray, with_categories
from distridge.numerics.space import InputSpace

try:
    from sklearn import base
    from sklearn.utils import validation

    class _Estimator(
        base.ClassNamePrefixFeaturesOutMixin, base.RegressorMixin, base.TransformerMixin, base.BaseEstimator
    ):
        pass

except ImportError:

    class _Estimator:  # type: ignore[no-redef]
        """Without scikit-learn, `from distridge import *` still works, and using the class says what to install."""

        def __new__(cls, *_: Any, **__: Any) -> Any:
            return import_extra("sklearn.base", "sklearn")


class UnfitDataError(DistridgeError, ValueError):
    """scikit-learn's tools expect a ValueError for data or settings that cannot be fitted."""


class _Plane:
    """The least-squares plane with the least slope in standardised inputs. Active variables after the first are 0."""

    def __init__(self, inputs: InputSpace, x: Array, f: Array, weight: Array, dim: int) -> None:
        self.inputs = inputs
        x, f, weight = self._columns(x[weight > 0]), f[weight > 0], weight[weight > 0]
        self.dim, self.centre = dim, np.average(x, axis=0, weights=weight)
        self.level = f[0] + np.average(f - f[0], weights=weight)
        offsets, root = x - self.centre, np.sqrt(weight / weight.sum())
        deviation = np.where(np.ptp(x, axis=0) > 0, np.linalg.norm(offsets * root[:, None], axis=0), np.inf)
        slope = np.linalg.lstsq(offsets / deviation * root[:, None], (f - self.level) * root, rcond=1e-10)[0]
        self.gradient, self.steepness = slope / deviation, np.linalg.norm(slope) or 1.0

    def _columns(self, x: Array) -> Array:
        """Labels have no order, so each gets a column of its own."""
        labels = self.inputs.labels
        return np.column_stack(
            [x[:, [column]] == np.arange(len(own)) if own else x[:, column] for column, own in enumerate(labels)]
        ).astype(float)

    def predict(self, x: Array) -> Array:
        return self.level + (self._columns(x) - self.centre) @ self.gradient

    def transform(self, x: Array) -> Array:
        return np.outer((self._columns(x) - self.centre) @ self.gradient / self.steepness, np.eye(self.dim)[0])


class RidgeRegressor(_Estimator):
    """A ridge surrogate f(x) ≈ g(Uᵀx). It is not ridge regression. `transform` gives the active variables.

    `inputs` is that of `Samples`. `dim`, `degree`, `profile`, `method`, `start`, `refine`, `gradient_weight`,
    `smoothing`, `validate`, `check_gradients`, `keep_outliers`, `log_output`, `search` and `seed` are those of
    `distridge.fit`, whose blend `profile="auto"` gives.
    A DataFrame's columns of text or booleans are categories. Declare them if a fold may lack one of their labels.

    Attributes:
        model_: the `RidgeModel`. None if y is constant, or if there are too few rows for anything but a linear
            function, which is then fitted with a warning. `fit` refuses both, but small folds bring them here.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(100, 5))
        >>> estimator = dr.RidgeRegressor(dim=1, degree=3).fit(x, x.sum(axis=1) ** 3)
        >>> estimator.predict(x).shape, estimator.transform(x).shape
        ((100,), (100, 1))
    """

    def __init__(
        self,
        dim: int | None = None,
        degree: int | None = None,
        *,
        inputs: Any = None,
        profile: str = "polynomial",
        method: str = "varpro",
        start: Any = "auto",
        refine: bool | None = None,
        gradient_weight: float | str = "auto",
        smoothing: float | str = "auto",
        validate: bool = False,
        check_gradients: bool | None = None,
        keep_outliers: bool | None = None,
        log_output: bool = False,
        search: str = "full",
        seed: int = 0,
    ) -> None:
        self.dim = dim
        self.degree = degree
        self.inputs = inputs
        self.profile = profile
        self.method = method
        self.start = start
        self.refine = refine
        self.gradient_weight = gradient_weight
        self.smoothing = smoothing
        self.validate = validate
        self.check_gradients = check_gradients
        self.keep_outliers = keep_outliers
        self.log_output = log_output
        self.search = search
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None, grad: Any = None) -> Self:
        """Fit to the inputs `X` (N, m) and the output `y` (N,). A `sample_weight` (N,) of 2 equals a repeated row.

        `grad` (N, m) is the gradient with respect to X as it arrives here, after any earlier step of a pipeline.
        Its columns are matched by name. Rows are paired in order, as everywhere in scikit-learn.
        """
        X, y = validation.validate_data(self, _as_table(X), y, skip_check_array=True)
        try:
            weight = None if sample_weight is None else real_array("sample_weight", sample_weight)
            X, inputs = with_categories(X, self._declared_inputs(), weight)
            X, y = validation.check_X_y(X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2, estimator=self)
            runs = Samples(X, y, grad, weight, inputs)
            self._inputs, self._fitted = runs.inputs, self._fit(runs)
        except DistridgeError as error:
            raise UnfitDataError(str(error)) from error
        self.model_ = None if isinstance(self._fitted, _Plane) else self._fitted
        self._n_features_out = self._fitted.dim
        return self

    def _declared_inputs(self) -> Any:
        """`inputs` under the names of X's columns, if it has any, and in their order."""
        names = list(getattr(self, "feature_names_in_", ()))
        if not names:
            return self.inputs
        if not isinstance(self.inputs, Mapping):
            return replace(InputSpace.of(self.inputs, len(names)), names=tuple(names))
        if unknown := [name for name in self.inputs if name not in names]:
            raise DistridgeError(f"inputs names {unknown}, but the columns of X are {names[:20]}.")
        return InputSpace.of(self.inputs or names).arranged(names)

    def _fit(self, runs: Samples) -> Any:
        x, f = runs.x, runs.f.astype(float)
        weight = np.ones(len(runs)) if runs.weight is None else np.asarray(runs.weight)
        if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.any()):
            raise DistridgeError("sample_weight must be finite, not negative, and not all zero.")
        if not np.ptp(f[weight > 0]):
            return _Plane(runs.inputs, x, f, weight, self.dim or 1)
        try:
            return fit(runs, **{name: value for name, value in self.get_params().items() if name != "inputs"})
        except TooFewRowsError as error:
            # A plane stands in only where it is one of the models that the parameters allow.
            allowed = {self.dim, self.degree} <= {None, 1} and self.profile == "polynomial" and runs.grad is None
            if not allowed:
                raise
            warnings.warn(f"{error} A linear function was fitted instead.", stacklevel=3)
            return _Plane(runs.inputs, x, f, weight, 1)

    def predict(self, X: Any) -> Array:
        """The output (N,) at `X` (N, m)."""
        X = self._checked(X)
        return self._fitted.predict(X)

    def transform(self, X: Any) -> Array:
        """The active variables (N, dim) of `X` (N, m)."""
        X = self._checked(X)
        return self._fitted.transform(X)

    def _checked(self, X: Any) -> Array:
        validation.check_is_fitted(self, "model_")
        if not any(self._inputs.labels):
            return validation.validate_data(self, _as_table(X), reset=False, dtype=np.float64)
        X = validation.validate_data(self, _as_table(X), reset=False, skip_check_array=True)
        return validation.check_array(in_input_order(X, self._inputs), dtype=np.float64, estimator=self)


def _as_table(X: Any) -> Any:
    """scikit-learn knows the names of a DataFrame's columns, but not a DataArray's coordinates."""
    return X.to_pandas() if is_xarray(X) and X.ndim == 2 else X
