"""A set of runs, wherever its arrays live."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.data import run_store
from distridge.data.alignment import Labelled, aligned
from distridge.data.blocks import read_blocks
from distridge.data.location import Location
from distridge.errors import DistridgeError, check_choice
from distridge.numerics.labels import are_names
from distridge.numerics.space import InputSpace, check_names, default_names


class Samples:
    """Simulator runs as NumPy, Dask or Zarr arrays. Lazy arrays are not read until they are needed.

    The rows, columns and dimensions of pandas and xarray objects are matched by their labels.

    Args:
        x: inputs, (N, m), in physical units.
        f: outputs, (N,) or (N, k). NaN marks a run with no result.
        grad: gradients, (N, m) or (N, k, m). NaN marks a run with no gradient.
        weight: (N,), not negative. A weight of 2 equals a repeated row.
        inputs: a mapping of names to distributions, a list of names, or one distribution for all.
        outputs: the name of the output, or a name for each.
        grad_units: "normalized" if `grad` was taken in normalised inputs.

    Example:
        >>> runs = Samples(np.zeros((50, 3)), np.zeros(50), outputs="drag")
        >>> len(runs), runs.inputs.names, runs.outputs
        (50, ('x1', 'x2', 'x3'), ('drag',))
    """

    x: Any
    f: Any
    grad: Any
    weight: Any

    def __init__(
        self,
        x: Any,
        f: Any,
        grad: Any = None,
        weight: Any = None,
        inputs: Any = None,
        outputs: str | Iterable[str] | None = None,
        grad_units: str = "physical",
    ) -> None:
        given = {"x": x, "f": f, "grad": grad, "weight": weight}
        labelled = {role: Labelled.of(role, v) for role, v in given.items() if v is not None or role in ("x", "f")}
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        names, outputs = input_names(inputs), output_names(outputs)
        arrays, input_labels, output_labels = aligned(labelled, names, outputs)
        self.x, self.f, self.grad, self.weight = map(arrays.get, given)
        self._check_shapes()
        self.inputs = InputSpace.of(inputs, self.x.shape[1])
        # Whether the inputs are known by more than their positions.
        self.has_input_names = names is not None or are_names(input_labels)
        if names is None and are_names(input_labels):
            self.inputs = replace(self.inputs, names=check_names("x", input_labels))
        self.outputs = _all_outputs(output_names(output_labels or None) if outputs is None else outputs, self.f.shape)
        self.grad_units = check_choice("grad_units", grad_units, ("physical", "normalized"))
        if grad_units == "normalized" and not self.inputs.declared.all():
            raise DistridgeError(
                "grad_units='normalized' needs a distribution for every input, as that defines the "
                "normalisation. Declare them with inputs=."
            )

    def _check_shapes(self) -> None:
        if self.x.ndim != 2:
            raise DistridgeError(f"x must have shape (runs, inputs), got {self.x.shape}.")
        rows, inputs = self.x.shape
        if self.f.ndim not in (1, 2) or self.f.shape[0] != rows or 0 in self.f.shape[1:]:
            raise DistridgeError(
                f"f must have shape ({rows},) or ({rows}, outputs) to match x {self.x.shape}, got {self.f.shape}."
            )
        outputs = self.f.shape[1] if self.f.ndim == 2 else 1
        allowed = [(rows, inputs)] * (outputs == 1) + [(rows, outputs, inputs)]
        if self.grad is not None and tuple(self.grad.shape) not in allowed:
            raise DistridgeError(
                f"grad must have shape {allowed[0]} to match x {self.x.shape} and f {self.f.shape}, "
                f"got {self.grad.shape}."
            )
        if self.weight is not None and tuple(self.weight.shape) != (rows,):
            raise DistridgeError(f"weight must have shape ({rows},) to match x, got {self.weight.shape}.")

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __repr__(self) -> str:
        extras = "".join(f", with {name}" for name in self.arrays if name not in ("x", "f"))
        return f"<Samples: {len(self):,} runs of {len(self.inputs)} inputs → {', '.join(self.outputs)}{extras}>"

    @property
    def arrays(self) -> dict[str, Any]:
        """The arrays that are present, by their names in a store."""
        arrays = {"x": self.x, "f": self.f, "grad": self.grad, "weight": self.weight}
        return {name: array for name, array in arrays.items() if array is not None}

    def output_index(self, output: str | int | None) -> int:
        """The column of `f` for a name or a position. None means the only output."""
        if output is None and len(self.outputs) == 1:
            return 0
        if isinstance(output, str) and output in self.outputs:
            return self.outputs.index(output)
        if isinstance(output, int | np.integer) and 0 <= output < len(self.outputs):
            return int(output)
        raise DistridgeError(f"output must be one of {', '.join(map(repr, self.outputs))}, got {output!r}.")

    def to_zarr(self, path: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a store, a block at a time. An existing one is replaced only with `overwrite`."""
        arrays = self.arrays
        height = run_store.chunk_rows((array.shape for array in arrays.values()), len(self))
        # Many chunks at once, since each slice of a Dask array is a computation of its own.
        edges = [*range(0, max(len(self), 1), 8 * height), len(self)]
        readers = [read_blocks(array, edges) for array in arrays.values()]
        blocks = (dict(zip(arrays, parts, strict=True)) for parts in zip(*readers, strict=True))
        location, description = Location.of(path, storage_options), (self.inputs, self.outputs, self.grad_units)
        run_store.write_runs(location, blocks, *description, height=height, overwrite=overwrite)


def input_names(inputs: Any) -> Sequence[str] | None:
    """The names that the argument `inputs` gives, if it gives any."""
    names = getattr(inputs, "names", inputs)
    is_named = isinstance(names, Mapping) or (
        isinstance(names, Collection) and not isinstance(names, str) and all(isinstance(name, str) for name in names)
    )
    return list(map(str, names)) if is_named else None


def output_names(outputs: str | Iterable[Any] | None) -> tuple[str, ...] | None:
    return None if outputs is None else check_names("outputs", [outputs] if isinstance(outputs, str) else outputs)


def _all_outputs(names: tuple[str, ...] | None, shape: tuple[int, ...]) -> tuple[str, ...]:
    count = shape[1] if len(shape) == 2 else 1
    if names is None:
        return ("f",) if count == 1 else default_names("f", count)
    if len(names) != count:
        raise DistridgeError(f"outputs names {len(names)} outputs, but f has {count}.")
    return names
