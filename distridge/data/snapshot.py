"""The results of an unfinished campaign as they were at one moment, so that every pass sees the same rows."""

from typing import Any

import numpy as np

from distridge.data import run_store
from distridge.data.ledger import Ledger
from distridge.data.stored_array import StoredArray
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import OutputSpace


class Snapshot(StoredArray):
    """The rows of `base` that `stored` marks, the `values` of the journal's `rows`, and NaN elsewhere.

    It stands on x, as the array that it shows may not be in the store yet. `gaps` are the outputs that stored rows
    lacked, which a rerun may be filling in.
    """

    def __init__(
        self,
        x: StoredArray,
        name: str,
        base: StoredArray | None,
        stored: Array,
        rows: Array,
        values: Array,
        gaps: tuple[OutputSpace, Array, Array] | None,
    ) -> None:
        super().__init__(x.array, {"id": x.identity})
        self.name = name + x.name.removeprefix("x")
        self.shape = (len(x), *values.shape[1:])
        self.ndim = len(self.shape)
        height = run_store.chunk_height(self.shape, x.shape[1], len(x)) if base is None else base.chunks[0]
        self.chunks = (height, *self.shape[1:])
        self._base, self._stored, self._rows, self._values = base, np.packbits(stored), rows, values
        self._gaps = gaps
        self.identity = (x if base is None else base).identity

    def read(self, start: int, stop: int) -> Array:
        stored = np.unpackbits(self._stored[start // 8 : -(-stop // 8)])[start % 8 :][: stop - start] > 0
        if self._base is not None and stored.any():
            values = np.require(self._base.read(start, stop), requirements="W")
            values[~stored] = np.nan
        else:
            values = np.full((stop - start, *self.shape[1:]), np.nan)
        if self._gaps:
            layout, rows, lacks = self._gaps
            part = slice(*np.searchsorted(rows, [start, stop]))
            places, columns = np.nonzero(layout.by_column(lacks[part]))
            values[rows[part][places] - start, columns] = np.nan
        first, last = np.searchsorted(self._rows, [start, stop])
        values[self._rows[first:last] - start] = self._values[first:last]
        return values


def snapshots(ledger: Ledger, arrays: dict[str, Any]) -> dict[str, Snapshot]:
    """Views of f, grad and weight that match `arrays["x"]`. The arrays were opened after the ledger was read."""
    x, results = arrays["x"], ledger.results
    stored = np.zeros(len(x), bool)
    # Damaged rows too, so that reading them says what is wrong.
    stored[: len(ledger)] = ledger.stored | ledger.damaged_rows()
    outputs, (lacking, lacks) = run_store.columns_of(ledger.layout), ledger.gaps(in_arrays=True)
    sources = {
        "f": (outputs, results.values if results else None),
        "grad": ((*outputs, x.shape[1]), results.grad if results else None),
        "weight": ((), None),
    }
    views = {}
    for name, (shape, fresh) in sources.items():
        shown = np.ones(len(x), bool) if name == "weight" else stored
        gaps = (ledger.layout, lacking, lacks) if len(lacking) and name != "weight" else None
        base = arrays[name] if shown.any() else None
        shape = shape if base is None else base.shape[1:]
        if results and fresh is not None:
            views[name] = Snapshot(x, name, base, shown, results.rows, fresh.reshape(-1, *shape), gaps)
        elif base is not None or name == "f":
            views[name] = Snapshot(x, name, base, shown, np.empty(0, int), np.empty((0, *shape)), gaps)
    return views
