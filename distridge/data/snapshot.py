"""The results of an unfinished campaign as they were at one moment, so that every pass sees the same rows."""

from typing import Any

import numpy as np

from distridge.data.ledger import Ledger
from distridge.data.stored_array import StoredArray
from distridge.numerics.arrays import Array


class Snapshot(StoredArray):
    """The rows of `base` that `stored` marks, the `values` of the journal's `rows`, and NaN elsewhere.

    It stands on x, as the array that it shows may not be in the store yet.
    """

    def __init__(
        self, x: StoredArray, name: str, base: StoredArray | None, stored: Array, rows: Array, values: Array
    ) -> None:
        super().__init__(x.array, {"id": x.identity})
        self.name = name + x.name.removeprefix("x")
        self.shape = (len(x), *values.shape[1:])
        self.ndim = len(self.shape)
        self.chunks = (x.chunks[0], *self.shape[1:])
        self._base, self._stored, self._rows, self._values = base, np.packbits(stored), rows, values

    def read(self, start: int, stop: int) -> Array:
        stored = np.unpackbits(self._stored[start // 8 : -(-stop // 8)])[start % 8 :][: stop - start] > 0
        if self._base is not None and stored.any():
            values = self._base[start:stop]
            values[~stored] = np.nan
        else:
            values = np.full((stop - start, *self.shape[1:]), np.nan)
        first, last = np.searchsorted(self._rows, [start, stop])
        values[self._rows[first:last] - start] = self._values[first:last]
        return values


def snapshots(ledger: Ledger, arrays: dict[str, Any]) -> dict[str, Snapshot]:
    """Views of f, grad and weight that match `arrays["x"]`. The arrays were opened after the ledger was read."""
    x, results = arrays["x"], ledger.results
    stored = np.zeros(len(x), bool)
    stored[: len(ledger)] = ledger.stored
    for chunk in ledger.damaged:
        # So that reading it says what is wrong.
        stored[ledger.span(chunk)] = True
    outputs = (len(ledger.outputs),) if len(ledger.outputs) > 1 else ()
    sources = {
        "f": (outputs, results.values if results else None),
        "grad": ((*outputs, x.shape[1]), results.grad if results else None),
        "weight": ((), None),
    }
    views = {}
    for name, (shape, fresh) in sources.items():
        shown = np.ones(len(x), bool) if name == "weight" else stored
        base = arrays[name] if shown.any() else None
        shape = shape if base is None else base.shape[1:]
        if results and fresh is not None:
            views[name] = Snapshot(x, name, base, shown, results.rows, fresh.reshape(-1, *shape))
        elif base is not None or name == "f":
            views[name] = Snapshot(x, name, base, shown, np.empty(0, int), np.empty((0, *shape)))
    return views
