"""What a driver writes for a failed run: taking it out where it is declared, and asking where it is not."""

from numbers import Real
from typing import Any

import numpy as np

from distridge.data.streams import Block, join, take
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.markers import suspected_marker
from distridge.numerics.outputs import OutputSpace
from distridge.tables.cells import PLAIN_NUMBER, is_plain_number
from distridge.tables.columns import as_list
from distridge.tables.table import listing

# A marker is looked for in about this many runs and columns, spread evenly over all.
WATCHED_RUNS, WATCHED_COLUMNS = 2**14, 32


class Markers:
    """The argument `failed`, as `numbers` and as `words` in lower case."""

    def __init__(self, failed: Any) -> None:
        self.is_declared = failed is not None
        self.numbers: list[float] = []
        self.words: set[str] = set()
        for marker in [] if failed is None or failed is False else as_list(failed):
            if isinstance(marker, bool) or not isinstance(marker, str | Real):
                raise DistridgeError(f"failed takes numbers or words, or False if there is none. Got {marker!r}.")
            if isinstance(marker, str) and not is_plain_number(marker.strip()):
                self.words.add(marker.strip().lower())
                continue
            number = float(marker.translate(PLAIN_NUMBER) if isinstance(marker, str) else marker)
            with np.errstate(over="ignore"):
                self.numbers += [number, float(np.float32(number))]

    def removed(self, f: Array) -> Array:
        """The outputs (N, columns) with NaN for each marker. 0 is also a common result, so it must fill the row."""
        if not self.numbers:
            return f
        marked = np.isin(f, self.numbers)
        whole = (marked | np.isnan(f)).all(axis=1, keepdims=True)
        return np.where(marked & (whole | (f != 0)), np.nan, f)


class MarkerWatch:
    """Keeps a bounded sample of the runs that pass, and judges it at the end."""

    def __init__(self, layout: OutputSpace) -> None:
        names = [name for name, output in layout.items() for _ in range(output.size)]
        # A number beside a wide field must not fall between the columns that are watched.
        starts = [output.start for output in layout.values()][:WATCHED_COLUMNS]
        self.columns = np.union1d(np.linspace(0, len(names) - 1, WATCHED_COLUMNS).round().astype(int), starts)
        self.names = [names[column] for column in self.columns]
        self.kept: list[Block] = []
        self.runs, self.stride = 0, 1

    def add(self, x: Array, f: Array) -> None:
        while (self.runs + len(x)) // self.stride > WATCHED_RUNS:
            self.stride *= 2
            self.kept = (
                [take(join(self.kept), np.arange(0, sum(len(b["f"]) for b in self.kept), 2))] if self.kept else []
            )
        rows = slice(-self.runs % self.stride, None, self.stride)
        self.kept.append({"inputs": _digests(x[rows]), "f": f[rows][:, self.columns]})
        self.runs += len(x)

    def check(self, path: Any) -> None:
        sample = join(self.kept)
        # Runs at the same inputs have every reason to agree.
        _, different = np.unique(sample["inputs"], return_index=True)
        if not (marker := suspected_marker(sample["f"][different])):
            return
        count = (sample["f"][:, marker.columns] == marker.values).all(axis=1).sum() * self.stride
        values = [repr(value).removesuffix(".0") for value in dict.fromkeys(marker.values)]
        outputs = listing(list(dict.fromkeys(self.names[column] for column in marker.columns)), 5)
        argument = values[0] if len(values) == 1 else f"[{', '.join(values)}]"
        raise DistridgeError(
            f"{'About ' * (self.stride > 1)}{count:,} of the {self.runs:,} runs in {path} hold the same "
            f"{', '.join(values)} in {outputs}, as failed runs do. If they failed, pass failed={argument} "
            f"({' '.join(f'--failed={value}' for value in values)}). If these are results, pass failed=False "
            "(--failed none)."
        )


def _digests(x: Array) -> Array:
    bits = np.ascontiguousarray(x).view(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64) * 2 + 1
    return ((bits ^ (bits >> 32)) * factors).sum(axis=1)
