"""A set of runs, wherever its arrays live."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from distridge.data import run_store
from distridge.data.alignment import InputNames, Labelled, aligned, oriented
from distridge.data.blocks import block_edges, read_blocks
from distridge.data.by_output import by_output, flattened, without_values
from distridge.data.location import Location
from distridge.data.reasons import Reasons
from distridge.data.stored_array import check_identities
from distridge.data.views import rows_of, widened
from distridge.errors import DistridgeError, check_choice
from distridge.numerics.arrays import Array
from distridge.numerics.labels import are_names, row_order, with_categories
from distridge.numerics.outputs import Output, OutputSpace, descriptions, output_names
from distridge.numerics.space import InputSpace, check_names

# Many chunks are written at once, since each slice of a Dask array is a computation of its own.
WRITING_SCALE = 8
# Shares that were printed with two decimals miss 1 by this much.
SHARES_TOLERANCE = 0.02


class Samples:
    """Simulator runs as NumPy, Dask or Zarr arrays. Lazy arrays are not read until they are needed.

    The rows, columns and dimensions of pandas and xarray objects are matched by their labels.

    Args:
        x: inputs, (N, m), in physical units. A table's columns of text or booleans are categories.
        f: outputs, (N,) or (N, k); or a mapping or a Dataset of named ones, each (N,) or, for a curve or a field,
            (N, ...). NaN marks what a run lacks. Without `f`, gradients still give an active subspace.
        grad: gradients, (N, m) or (N, k, m), or a mapping with (N, ..., m) for some outputs. NaN marks a missing one.
            It may leave out the inputs that are not continuous.
        weight: (N,), not negative. A weight of 2 equals a repeated row.
        inputs: a mapping of names to distributions, a list of names, or one distribution for all.
        outputs: the name of the output, a name for each, or a mapping of names to `Output`s, which describe them.
        grad_units: "normalized" if `grad` was taken in normalised inputs.
        reasons: (N,) words that say why each run was made. "design" and "" mark draws from the inputs' distribution.
            Any other word marks a chosen run, which teaches a model and counts in no statistic.

    Attributes:
        reasons: their `words`, `scores` and `chosen`, each (N,). None if no run has one.
        f, grad: with all outputs' columns side by side.
        outputs: the names.
        layout: by name, each output's `shape`, `unit`, `coords` and its `columns` in `f`.

    Example:
        >>> runs = Samples(np.zeros((50, 3)), np.zeros(50), outputs="drag")
        >>> len(runs), runs.inputs.names, runs.outputs
        (50, ('x1', 'x2', 'x3'), ('drag',))
        >>> runs = Samples(np.zeros((50, 3)), {"voltage": np.zeros((50, 120)), "mass": np.zeros(50)})
        >>> runs.f.shape, runs.values("voltage").shape
        ((50, 121), (50, 120))
    """

    x: Any
    f: Any
    grad: Any
    weight: Any

    def __init__(
        self,
        x: Any,
        f: Any = None,
        grad: Any = None,
        weight: Any = None,
        inputs: Any = None,
        outputs: Any = None,
        grad_units: str = "physical",
        reasons: Any = None,
    ) -> None:
        if f is None and grad is None:
            raise DistridgeError("Samples needs f, grad or both, got neither. To plan runs, use sample.")
        inputs, outputs = (list(each) if isinstance(each, Iterator) else each for each in (inputs, outputs))
        labelled_x = x
        x, inputs = with_categories(x, inputs, weight)
        names = input_names(inputs)
        known = InputNames(names, () if grad is None else _continuous_names(inputs))
        arrays, input_labels, output_labels, layout = _arranged(x, f, grad, weight, known, outputs)
        self.x, self.f, self.grad, self.weight = map(arrays.get, ("x", "f", "grad", "weight"))
        self.inputs = InputSpace.of(inputs, self.x.shape[1])
        continuous = self.inputs.continuous
        if (
            self.grad is not None
            and self.grad.ndim > 1
            and 0 < self.grad.shape[-1] == continuous.sum() < len(continuous)
        ):
            self.grad = widened(self.grad, continuous)
        width = self._checked_width()
        self.reasons = None if reasons is None else _reasons(reasons, labelled_x, len(self))
        # Whether the inputs are known by more than their positions.
        self.has_input_names = names is not None or are_names(input_labels)
        if names is None and are_names(input_labels):
            self.inputs = replace(self.inputs, names=check_names("x", input_labels))
        if isinstance(self.x, np.ndarray):
            self.inputs.check_levels(self.x)
            self.inputs.check_shares(self.x, tolerance=SHARES_TOLERANCE)
        self.layout = layout or _layout_of_columns(outputs, output_labels, width)
        self.grad_units = check_choice("grad_units", grad_units, ("physical", "normalized"))
        if grad_units == "normalized" and not self.inputs.declared.all():
            raise DistridgeError(
                "grad_units='normalized' needs a distribution for every input, as that defines the "
                "normalisation. Declare them with inputs=."
            )

    def _checked_width(self) -> int:
        """The number of columns of f, if all shapes agree."""
        rows, inputs = self.x.shape
        if self.f is None:
            width, others = self.grad.shape[1] if self.grad.ndim == 3 else 1, f"x {self.x.shape}"
        elif self.f.ndim not in (1, 2) or self.f.shape[0] != rows or 0 in self.f.shape[1:]:
            raise DistridgeError(
                f"f must have shape ({rows},) or ({rows}, outputs) to match x {self.x.shape}, got {self.f.shape}."
            )
        else:
            width, others = self.f.shape[1] if self.f.ndim == 2 else 1, f"x {self.x.shape} and f {self.f.shape}"
        allowed = [(rows, inputs)] * (width == 1) + [(rows, width, inputs)]
        if self.grad is not None and tuple(self.grad.shape) not in allowed:
            raise DistridgeError(f"grad must have shape {allowed[0]} to match {others}, got {self.grad.shape}.")
        if self.weight is not None and tuple(self.weight.shape) != (rows,):
            raise DistridgeError(f"weight must have shape ({rows},) to match x, got {self.weight.shape}.")
        return int(width)

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __getitem__(self, rows: Any) -> "Samples":
        """The runs that a slice, their numbers or a mask picks, with their reasons. Stored ones are read."""
        if isinstance(rows, str | tuple):
            raise DistridgeError(f"Samples take a slice, numbers or a mask of runs, got {rows!r}. Use .values(output).")
        numbers = np.atleast_1d(np.arange(len(self))[rows])
        part = copy(self)
        vars(part).update({name: _taken(array, numbers) for name, array in self.arrays.items()})
        part.reasons = None if self.reasons is None else self.reasons[numbers]
        return part

    @property
    def chosen(self) -> Array:
        """The numbers of the runs that are no draws from the inputs' distribution."""
        return np.flatnonzero(() if self.reasons is None else self.reasons.chosen)

    def __repr__(self) -> str:
        extras = "".join(f", with {name}" for name in self.arrays if name not in ("x", "f"))
        extras += f", {len(self.chosen):,} of them chosen" * bool(len(self.chosen))
        return f"<Samples: {len(self):,} runs of {len(self.inputs)} inputs → {self.layout}{extras}>"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def arrays(self) -> dict[str, Any]:
        """The arrays that are present, by their names in a store."""
        arrays = {"x": self.x, "f": self.f, "grad": self.grad, "weight": self.weight}
        return {name: array for name, array in arrays.items() if array is not None}

    def values(self, output: str | int | None = None, rows: slice = slice(None)) -> Any:
        """One `output`, by name or position, in its own shape, (N,) or (N, ...), read into memory.

        `rows` takes a part of the runs.
        """
        placed = self.layout.find(output)
        if self.f is None:
            raise DistridgeError("These runs have gradients alone. Give f to Samples for their values.")
        wanted = range(len(self))[rows]
        first, last = (min(wanted[0], wanted[-1]), max(wanted[0], wanted[-1]) + 1) if wanted else (0, 0)
        edges = [first, *(edge for edge in block_edges([self.f], WRITING_SCALE) if first < edge < last), last]
        blocks = (block[:, None] if block.ndim == 1 else block for block in read_blocks(self.f, edges))
        values = np.concatenate([block[:, placed.columns].copy() for block in blocks])
        return values[:: wanted.step].reshape(len(wanted), *placed.shape)

    def output_index(self, output: str | int | None) -> int:
        """The column of `f` that holds a scalar output, given by its name or position. None means the only output."""
        placed = self.layout.find(output)
        if placed.shape:
            raise DistridgeError(f"This needs an output that is one number a run, got {placed}. Choose another output.")
        return placed.start

    def to_zarr(self, path: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a store, a block at a time. An existing one is replaced only with `overwrite`.

        Args:
            path: a folder or a URL.
            storage_options: for fsspec. They are never saved or printed.

        Example:
            >>> dr.Samples(np.zeros((50, 3)), np.zeros(50)).to_zarr("runs.zarr")
        """
        arrays = self.arrays
        edges = block_edges(list(arrays.values()), WRITING_SCALE)
        readers = [read_blocks(array, edges) for array in arrays.values()]
        blocks = (dict(zip(arrays, parts, strict=True)) for parts in zip(*readers, strict=True))
        location, description = Location.of(path, storage_options), (self.inputs, self.layout, self.grad_units)
        run_store.write_runs(location, blocks, *description, rows=len(self), overwrite=overwrite, reasons=self.reasons)


def _reasons(given: Any, x: Any, rows: int) -> Reasons:
    if not isinstance(given, Reasons):
        words = np.asarray(given, object)
        if hasattr(given, "iloc") and hasattr(x, "iloc"):
            order = row_order("reasons", given.index, "x", x.index)
            words = words if order is None else words[order]
        # A table's empty cells come as None or NaN.
        words = np.where(np.equal(words, None) | (words != words), "", words)  # type: ignore[call-overload]
        if odd := [word for word in words.flat if not isinstance(word, str)]:
            raise DistridgeError(f"reasons must be words, such as 'design' or 'improvement', got {odd[0]!r}.")
        given = Reasons(words.astype(str), np.full(words.shape, np.nan))
    if given.words.shape != (rows,):
        raise DistridgeError(f"reasons must have shape ({rows},) to match x, got {given.words.shape}.")
    return given


def _taken(array: Any, numbers: Array) -> Any:
    """These rows, from only the blocks of a stored array that hold them."""
    if isinstance(array, np.ndarray) or hasattr(array, "rechunk"):
        return array[numbers]
    taken = np.empty((len(numbers), *array.shape[1:]))
    for start, stop in pairwise(block_edges([array], WRITING_SCALE)):
        if (inside := (start <= numbers) & (numbers < stop)).any():
            taken[inside] = rows_of(array, start, stop)[numbers[inside] - start]
    check_identities([array])
    return taken


def input_names(inputs: Any) -> Sequence[str] | None:
    """The names that the argument `inputs` gives, if it gives any."""
    names = getattr(inputs, "names", inputs)
    is_named = isinstance(names, Mapping) or (
        isinstance(names, Collection) and not isinstance(names, str) and all(isinstance(name, str) for name in names)
    )
    return list(map(str, names)) if is_named else None


def _continuous_names(inputs: Any) -> list[str]:
    """Those of the inputs that have derivatives, if they are declared by name and some have none."""
    space = InputSpace.of(inputs) if isinstance(inputs, Mapping | InputSpace) else None
    return [] if space is None or space.continuous.all() else list(compress(space.names, space.continuous))


def _arranged(
    x: Any, f: Any, grad: Any, weight: Any, names: InputNames, outputs: Any
) -> tuple[dict[str, Any], Sequence[Any], Sequence[Any], OutputSpace | None]:
    """The arrays, the labels of the columns of x and of f, and the outputs if they did not come as columns."""
    x = Labelled.of("x", x)
    if len(x.dims) != 2:
        raise DistridgeError(f"x must have shape (runs, inputs), got {x.values.shape}.")
    if isinstance(f, Mapping):
        f = {name: Labelled.of(f"Output {name!r}", values) for name, values in f.items()}
    elif f is not None:
        f = Labelled.of("f", f)
    first = next(iter(f.values()), None) if isinstance(f, Mapping) else f
    x = oriented(_labelled(x=x, f=first))["x"]
    if f is not None and (parts := by_output(x, f, outputs)):
        x, f, grad, layout = flattened(x, parts, grad, names, outputs)
        arrays, input_labels, _ = aligned(_labelled(x=x, weight=weight), names, None)
        return arrays | {"f": f, "grad": grad}, input_labels, (), layout
    if f is None and isinstance(grad, Mapping):
        blank = {name: without_values(x, each) for name, each in grad.items()}
        arrays, input_labels, _, named = _arranged(x, blank, grad, weight, names, outputs)
        return arrays | {"f": None}, input_labels, (), named
    if isinstance(grad, Mapping):
        raise DistridgeError("grad is a mapping, and f is not. Give both by the outputs' names, or both as arrays.")
    # A mapping describes some outputs, and leaves out none.
    chosen = None if isinstance(outputs, Mapping) and not isinstance(outputs, OutputSpace) else output_names(outputs)
    arrays, input_labels, output_labels = aligned(_labelled(x=x, f=f, grad=grad, weight=weight), names, chosen)
    if f and len(f.dims) == 1 and (unit := f.description().unit):
        (name,) = _layout_of_columns(outputs, (), 1)
        return arrays, input_labels, (), OutputSpace.declared({name: Output(unit)}).described(descriptions(outputs))
    return arrays, input_labels, output_labels, None


def _labelled(**arrays: Any) -> dict[str, Labelled]:
    return {role: Labelled.of(role, array) for role, array in arrays.items() if array is not None}


def _layout_of_columns(outputs: Any, labels: Sequence[Any], width: int) -> OutputSpace:
    described, names = descriptions(outputs), output_names(outputs)
    if isinstance(outputs, OutputSpace):
        layout = outputs
    elif described and not (are_names(labels) and (set(described) & set(labels) or len(described) != len(labels))):
        layout = OutputSpace.declared(described)
    elif names is not None and not described:
        layout = OutputSpace(names)
    elif len(labels):
        layout = OutputSpace(check_names("outputs", labels)).described(described)
    else:
        layout = OutputSpace.unnamed((width,))
    if layout.width != width:
        raise DistridgeError(
            f"outputs names {len(layout)} outputs{f' of {layout.width} values' * (layout.width > len(layout))}, but f "
            f"has {width}. Name each column, or give a curve by its name, as in Samples(x, {{'voltage': curves}})."
        )
    return layout
