"""NumPy's .npy and .npz files as tables."""

import math
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from distridge.data.blocks import BLOCK_BYTES
from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, check_real
from distridge.tables.table import Table, text_matrix


class ArrayTable(Table):
    """Arrays side by side. One called x of shape (N, 3) gives the columns x1, x2 and x3, and the group x.

    Each array is mapped anew for each block, so that the pages already read do not stay in memory.
    """

    def __init__(self, path: Path, arrays: Mapping[str, Callable[[], Array]]) -> None:
        self.arrays = arrays
        self.places: list[tuple[str, int]] = []
        names: list[str] = []
        groups = {}
        for name, mapped in arrays.items():
            shape = mapped().shape[1:]
            count = math.prod(shape)
            groups[name] = range(len(names), len(names) + count)
            if len(shape) == 2:
                starts = groups[name][:: max(1, shape[1])]
                groups |= {f"{name}{n}": range(start, start + shape[1]) for n, start in enumerate(starts, 1)}
            names += [name and name + "_".join(str(i + 1) for i in index) for index in np.ndindex(shape)]
            self.places += [(name, place) for place in range(count)]
        super().__init__(path, names, groups)

    @classmethod
    def from_npy(cls, path: Path) -> Self:
        return cls(path, _fields("", path))

    @classmethod
    def from_npz(cls, path: Path) -> Self:
        """The members are unpacked to a scratch folder, as a zip file cannot be mapped."""
        folder = tempfile.mkdtemp(prefix="distridge-")
        try:
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
                files = {name.removesuffix(".npy"): Path(archive.extract(name, folder)) for name in members}
            table = cls(path, {key: read for name, file in files.items() for key, read in _fields(name, file).items()})
        except BaseException:
            shutil.rmtree(folder)
            raise
        weakref.finalize(table, shutil.rmtree, folder, ignore_errors=True)
        return table

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
        lengths = {name: len(self.arrays[name]()) for name in {self.places[c][0] for c in (*numbers, *texts)}}
        if len(set(lengths.values())) > 1:
            raise DistridgeError(
                f"The arrays in {self.path} need one row for each run, but their lengths are {lengths}."
            )
        picks: dict[str, dict[int, int]] = {}
        for target, column in enumerate(numbers):
            name, place = self.places[column]
            picks.setdefault(name, {})[target] = place
        for name in picks:
            check_real(f"{name or 'The array'} in {self.path}", self.arrays[name]().dtype)
        rows, height = max(lengths.values()), max(1, BLOCK_BYTES // (8 * len(self.names)))
        for start in range(0, rows, height):
            count = min(height, rows - start)
            parts = {name: self.arrays[name]()[start : start + count].reshape(count, -1) for name in lengths}
            values = np.empty((count, len(numbers)))
            for name, places in picks.items():
                values[:, list(places)] = parts[name][:, list(places.values())]
            cells = [parts[name][:, place].astype(str) for name, place in (self.places[column] for column in texts)]
            yield {"numbers": values, "texts": text_matrix(cells, count), "blank": np.zeros(count, bool)}


def _fields(name: str, file: Path) -> dict[str, Callable[[], Array]]:
    """The array in a .npy file, or each of its fields. An archive's scalars and pickles are no columns."""

    def mapped(field: Any = ...) -> Array:
        return np.load(file, mmap_mode="r")[field]

    try:
        array = mapped()
    except ValueError as error:
        if name and "Python objects" in str(error):
            return {}
        raise
    if array.ndim == 0:
        return {}
    return {field: partial(mapped, field) for field in array.dtype.names} if array.dtype.names else {name: mapped}
