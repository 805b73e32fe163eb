"""The call `load`."""

from collections.abc import Mapping
from typing import Any, cast

# Importing a kind declares its state.
import distridge.models.categories
import distridge.models.chosen
import distridge.models.search
import distridge.results.migrations  # noqa: F401
from distridge.data.location import Location
from distridge.errors import DistridgeError
from distridge.numerics.state import from_state
from distridge.results.fitted import Fitted
from distridge.results.model import RidgeModels
from distridge.results.saving import read_state


def load(path: Any, *, storage_options: Mapping[str, Any] | None = None) -> Fitted:
    """What `save` wrote: a `RidgeModel`, a `FieldModel` or `RidgeModels`. No code in the store is ever run.

    Args:
        path: a folder or a URL.
        storage_options: for fsspec. They are never saved or printed.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(60, 3))
        >>> dr.fit(dr.Samples(x, x.sum(axis=1))).save("model.zarr")
        >>> dr.load("model.zarr").predict(x).shape
        (60,)
    """
    location = Location.of(path, storage_options)
    try:
        models = from_state(read_state(location))
    except KeyError as error:
        raise DistridgeError(f"{location} lacks its part {error}. Restore the model from a copy.") from error
    return cast(Fitted, RidgeModels(models) if isinstance(models, tuple) else models)
