"""The layout of the run stores that distridge writes."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore

from distridge.data.location import ATTRIBUTE, Location, creating
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace

__all__ = [
    "ATTRIBUTE",
    "KIND",
    "array_metadata",
    "chunk_rows",
    "create_array",
    "creating_runs",
    "member",
    "write_blocks",
]

KIND = "runs"
CHUNK_BYTES = 2**22


def chunk_rows(shapes: Iterable[tuple[int, ...]]) -> int:
    """One chunk height for all arrays, which divides the rows evenly: a last chunk is stored at full size."""
    shapes = list(shapes)
    rows = max(1, shapes[0][0])
    most = max(1, CHUNK_BYTES // (8 * max(math.prod(shape[1:]) for shape in shapes)))
    return math.ceil(rows / math.ceil(rows / most))


def create_array(group: zarr.Group, name: str, shape: tuple[int, ...], height: int, **options: Any) -> zarr.Array:
    """An empty float64 array with checksums. Compression gains nothing on such data and slows reading."""
    dimensions = {"x": ("run", "input"), "grad": ("run", "output", "input")}.get(name, ("run", "output"))
    return group.create_array(
        name,
        shape=shape,
        chunks=(height, *shape[1:]),
        dtype="float64",
        fill_value=np.nan,
        compressors=[Crc32cCodec()],
        dimension_names=("run", "input") if name == "grad" and len(shape) == 2 else dimensions[: len(shape)],
        **options,
    )


def array_metadata(name: str, shape: tuple[int, ...], height: int) -> dict[str, Any]:
    """The zarr.json of such an array. With dots in its keys, no chunk is in the way of one of another rank."""
    written: dict[str, Any] = {}
    keys = {"name": "default", "separator": "."}
    create_array(zarr.create_group(MemoryStore(written)), name, shape, height, chunk_key_encoding=keys)
    return dict(json.loads(written[f"{name}/zarr.json"].to_bytes()))


def member(group: zarr.Group, name: str) -> zarr.Array:
    """An array to write to. It stores chunks of NaN too, so that an absent chunk always means damage."""
    array = group[name]
    assert isinstance(array, zarr.Array)
    return array.with_config({"write_empty_chunks": True})


@contextmanager
def creating_runs(
    location: Location,
    shapes: Mapping[str, tuple[int, ...]],
    inputs: InputSpace,
    outputs: Sequence[str],
    grad_units: str = "physical",
    *,
    overwrite: bool = False,
) -> Iterator[zarr.Group]:
    """A new run store with empty arrays of these shapes, for the caller to fill."""
    description = {"inputs": inputs.to_list(), "outputs": list(outputs), "grad_units": grad_units}
    with creating(location, KIND, description, overwrite=overwrite) as group:
        for name, shape in shapes.items():
            create_array(group, name, shape, chunk_rows(shapes.values()))
        yield group


def write_blocks(array: zarr.Array, blocks: Iterable[Array]) -> None:
    """Fill an array from its first row with consecutive blocks of any height."""
    start = 0
    for block in blocks:
        array[start : start + len(block)] = block
        start += len(block)
