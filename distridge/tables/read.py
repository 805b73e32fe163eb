"""Tables as `Samples`, and as stores."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from distridge.data.location import Location
from distridge.data.run_store import write_runs
from distridge.data.samples import Samples
from distridge.data.sources import open_zarr
from distridge.data.stored_array import StoredArray
from distridge.data.streams import Block, join
from distridge.engine.progress import progress_bar
from distridge.tables.layout import TextOptions
from distridge.tables.runs import TableRuns

# Runs beyond this size go to a scratch store.
MEMORY_BYTES = 2**26


def read_table(
    path: Any,
    inputs: Any,
    outputs: Any,
    gradients: Any = None,
    grad_units: str = "physical",
    *,
    weight: str | int | None = None,
    distributions: Any = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
) -> Samples:
    """The runs in a text, Parquet, .npy or .npz table. Empty and NaN cells mark failed runs.

    Columns are chosen by name, by a pattern such as "x*", by index (0 is the first, as in Python) or by
    positions as text ("1-7" is the first seven). "drag=8" chooses a column and names it.

    Over 64 MiB of numbers go to a store in the temporary folder, which lasts as long as the arrays do.

    Args:
        path: a file, or a list of two or three whose rows correspond: inputs, outputs, gradients.
        inputs: columns, or a mapping of columns to distributions.
        outputs: one column or several.
        gradients: a mapping of output names to columns. With one output, the columns alone will do.
        grad_units: "normalized" if the gradients were taken in normalised inputs.
        weight: a column of weights, in the file of the inputs.
        distributions: one for every input, or a mapping of input names or patterns to distributions.
        delimiter, decimal: of a text file, where they cannot be told from it. " " means any white space.
        header: the header's line number, or 0 for none, where that cannot be told.
        encoding: of a text file that is not UTF-8 and has no byte-order mark.
    """
    options = TextOptions(delimiter, decimal, header, encoding)
    runs = TableRuns(path, inputs, outputs, gradients, grad_units, weight, distributions, options)
    blocks, held, size = runs.blocks(), [], 0
    for block in blocks:
        held.append(block)
        size += sum(array.nbytes for array in block.values())
        if size > MEMORY_BYTES:
            break
    else:
        return runs.samples(join(held))
    folder = tempfile.TemporaryDirectory(prefix="distridge-")
    location = Location.of(f"{folder.name}/runs.zarr")
    write_runs(location, chain(held, blocks), runs.inputs, runs.outputs, grad_units)
    return runs.samples({name: _ScratchArray(array, folder) for name, array in open_zarr(location).arrays.items()})


class _ScratchArray(StoredArray):
    """Keeps its folder alive. Workers on other machines cannot see that folder, so they are sent the rows."""

    is_shared = False

    def __init__(self, stored: StoredArray, folder: object) -> None:
        super().__init__(stored.array, {"id": stored.identity})
        self.folder = folder


@dataclass
class ImportReport:
    """What went into a store. `failed`, `gradients` and `outside` count runs, by output or by input."""

    store: str
    inputs: list[dict[str, Any]]
    runs: int = 0
    failed: dict[str, int] = field(default_factory=dict)
    gradients: dict[str, int] = field(default_factory=dict)
    outside: dict[str, int] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        kinds: dict[str, list[str]] = {}
        for entry in self.inputs:
            kind, *values = (entry["distribution"] or {"kind": "no distribution"}).values()
            numbers = ", ".join(f"{value:g}" for value in values if isinstance(value, float))
            kinds.setdefault(f"{kind}({numbers})" if numbers else kind, []).extend(entry["names"])
        lines = [f"Imported {self.runs:,} runs to {self.store}", f"Inputs ({sum(map(len, kinds.values()))})"]
        lines += [f"  {', '.join(names)}: {kind}" for kind, names in kinds.items()]
        lines += [f"Outputs ({len(self.failed)})"]
        lines += [f"  {name}: {n:,} failed, {self.gradients[name]:,} with gradients" for name, n in self.failed.items()]
        lines += [f"{name} is outside its declared bounds in {n:,} of the runs." for name, n in self.outside.items()]
        return "\n".join(lines)


def import_runs(
    runs: TableRuns, store: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
) -> ImportReport:
    """Write the runs to a store as they are read."""
    location = Location.of(store, storage_options)
    report = ImportReport(str(location), runs.inputs.to_list())
    write_runs(location, _counted(runs, report), runs.inputs, runs.outputs, runs.grad_units, overwrite=overwrite)
    return report


def _counted(runs: TableRuns, report: ImportReport) -> Iterator[Block]:
    inputs, outputs = runs.inputs, len(runs.outputs)
    failed, gradients, outside = np.zeros(outputs, int), np.zeros(outputs, int), np.zeros(len(inputs), int)
    for block in with_progress("Importing", runs.blocks()):
        x = block["x"]
        done = np.isfinite(block["f"]).reshape(-1, outputs) & np.isfinite(x).all(axis=1, keepdims=True)
        failed += len(x) - done.sum(axis=0)
        if "grad" in block:
            gradients += (done & np.isfinite(block["grad"]).all(axis=-1).reshape(-1, outputs)).sum(axis=0)
        if inputs.declared.any() and (beyond := (x < inputs.low) | (x > inputs.high)).any():
            outside += beyond.sum(axis=0)
        report.runs += len(x)
        yield block
    report.failed = dict(zip(runs.outputs, failed.tolist(), strict=True))
    report.gradients = dict(zip(runs.outputs, gradients.tolist(), strict=True))
    report.outside = {name: count for name, count in zip(inputs.names, outside.tolist(), strict=True) if count}


def with_progress(description: str, blocks: Iterable[Block]) -> Iterator[Block]:
    # A total of 0 is unknown to tqdm, which then shows the count and the rate.
    with progress_bar(description, 0, " rows") as bar:
        for block in blocks:
            yield block
            bar.update(len(block["x"]))
