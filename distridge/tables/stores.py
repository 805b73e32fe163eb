"""Writing a stream of rows, whose length is not known, as a run store."""

from collections.abc import Iterable, Sequence
from itertools import chain

from distridge.data import run_store
from distridge.data.location import Location
from distridge.numerics.space import InputSpace
from distridge.tables.table import Block, height_of, regroup


def write_store(
    location: Location,
    blocks: Iterable[Block],
    inputs: InputSpace,
    outputs: Sequence[str],
    grad_units: str = "physical",
    *,
    overwrite: bool = False,
) -> None:
    """`blocks` are at least one, with the arrays of a store. Each chunk is written once, and none is read back."""
    blocks = iter(blocks)
    first = next(blocks)
    widest = max(array[0].size for array in first.values())
    chunks = regroup(chain([first], blocks), max(1, run_store.CHUNK_BYTES // (8 * widest)))
    first = next(chunks)
    shapes = {name: array.shape for name, array in first.items()}
    with run_store.creating_runs(location, shapes, inputs, outputs, grad_units, overwrite=overwrite) as group:
        arrays = {name: run_store.member(group, name) for name in shapes}
        rows = 0
        for chunk in chain([first], chunks):
            start, rows = rows, rows + height_of(chunk)
            for name, array in arrays.items():
                # Doubling, since each resize lists the chunks and writes the metadata.
                if rows > array.shape[0]:
                    array.resize((2 * rows, *array.shape[1:]))
                array[start:rows] = chunk[name]
        for array in arrays.values():
            if array.shape[0] != rows:
                array.resize((rows, *array.shape[1:]))
