"""The call `load`."""

from collections.abc import Mapping
from typing import Any

# Importing a kind declares its state.
import distridge.models.categories
import distridge.models.search
import distridge.results.field
import distridge.results.migrations  # noqa: F401
from distridge.data.location import Location
from distridge.errors import DistridgeError
from distridge.numerics.state import from_state
from distridge.results.model import RidgeModels
from distridge.results.saving import read_state


def load(path: Any, *, storage_options: Mapping[str, Any] | None = None) -> Any:
    """The `RidgeModel`, or the mapping of them, that `save` wrote. No code in the store is ever run."""
    location = Location.of(path, storage_options)
    try:
        models = from_state(read_state(location))
    except KeyError as error:
        raise DistridgeError(f"{location} lacks its part {error}. Restore the model from a copy.") from error
    return RidgeModels(models) if isinstance(models, tuple) else models
