"""The layout of the run stores that distridge writes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from distridge.data.chunk_file import ChunkedArray
from distridge.data.creation import creating
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.data.streams import Block, height_of, regroup
from distridge.numerics.space import InputSpace

KIND = "runs"
CHUNK_BYTES = 2**22


def chunk_rows(shapes: Iterable[tuple[int, ...]], rows: int | None = None) -> int:
    """One chunk height for arrays of these shapes. It divides `rows` evenly, as a last chunk is stored at full size."""
    most = max(1, CHUNK_BYTES // (8 * max(math.prod(shape[1:]) for shape in shapes)))
    return math.ceil(rows / math.ceil(rows / most)) if rows else most


def new_array(objects: Objects, name: str, shape: tuple[int, ...], height: int, separator: str = "/") -> ChunkedArray:
    by_input = name in ("x", "grad")
    dimensions = ["run", *["output"] * (len(shape) - 1 - by_input), *["input"] * by_input]
    return ChunkedArray.new(objects, name, shape, height, dimension_names=dimensions, separator=separator)


def write_runs(
    location: Location,
    blocks: Iterable[Block],
    inputs: InputSpace,
    outputs: Sequence[str],
    grad_units: str = "physical",
    *,
    height: int | None = None,
    overwrite: bool = False,
    **x_attributes: Any,
) -> None:
    """A new store from at least one block of its arrays. Without `height`, the number of rows is not known."""
    description = {"inputs": inputs.to_list(), "outputs": list(outputs), "grad_units": grad_units}
    with creating(location, KIND, description, overwrite) as objects:
        blocks = iter(blocks)
        first = next(blocks)
        if height is None:
            blocks = regroup(chain([first], blocks), chunk_rows(array.shape for array in first.values()))
            height = height_of(first := next(blocks))
        arrays = {name: new_array(objects, name, (0, *array.shape[1:]), height) for name, array in first.items()}
        append_rows(arrays, chain([first], blocks), x_attributes)


def append_rows(arrays: Mapping[str, ChunkedArray], blocks: Iterable[Block], x_attributes: Mapping[str, Any]) -> None:
    """The rows exist from the moment that x's metadata is written. An array that the blocks lack gets no results."""
    x = arrays["x"]
    first, kept = divmod(x.shape[0], x.height)
    rows = x.shape[0] - kept
    tail = [{name: array.require(first)[:kept] for name, array in arrays.items()}] if kept else []

    def completed(block: Block) -> Block:
        return {
            name: np.broadcast_to(1.0 if name == "weight" else np.nan, (height_of(block), *array.shape[1:]))
            for name, array in arrays.items()
        } | block

    def chunks() -> Iterator[tuple[str, Sequence[Any]]]:
        nonlocal rows
        for chunk, block in enumerate(regroup(chain(tail, map(completed, blocks)), x.height), first):
            rows += height_of(block)
            yield from (array.encoded(chunk, block[name]) for name, array in arrays.items())

    x.objects.put_many(chunks())
    for name in sorted(arrays, key=lambda name: name == "x"):
        arrays[name].resized(rows, **(x_attributes if name == "x" else {})).publish()
