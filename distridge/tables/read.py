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
    units: Mapping[str, str] | None = None,
    failed: Any = None,
    label: str | None = None,
    sheet: Any = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
) -> Samples:
    """The runs in a text, Excel, Parquet, NumPy, MATLAB, HDF5 or NetCDF file. Empty and NaN cells mark what they lack.

    Columns are chosen by name, by a pattern such as "x*", by index (0 is the first, as in Python) or by
    positions as text ("1-7" is the first seven). "drag=8" chooses a column and names it. An array's name
    chooses all its columns. Inputs that hold text, or True and False, become categories.

    Over 64 MiB of numbers go to a store in the temporary folder, which lasts as long as the arrays do.

    Args:
        path: a file, or a list of two or three whose rows or labels correspond: inputs, outputs, gradients.
        inputs: columns, or `Inputs` or another mapping of columns to distributions.
        outputs: columns, or a mapping of columns to `Output`s. In it, {"voltage": "v_*"} or a list in place of the
            pattern makes one curve of several columns. An array with a coordinate is a curve or a field as it is.
        gradients: a mapping of output names to columns. With one output, the columns alone will do.
        grad_units: "normalized" if the gradients were taken in normalised inputs.
        weight: a column of weights, in the file of the inputs.
        distributions: one for every input, or a mapping of input names or patterns to distributions.
        units: by name or pattern, for inputs and outputs. They replace what the file gives.
        failed: the number or word that marks a failed run, a list of them, or False if there is none.
        label: the column by which several files are joined, where that cannot be told.
        sheet: a workbook's sheet, or a list with those of the inputs, outputs and gradients.
        delimiter, decimal: of a text file, where they cannot be told from it. " " means any white space.
        header: the header's line number, or 0 for none, where that cannot be told.
        encoding: of a text file that is not UTF-8 and has no byte-order mark.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "runs.csv")).write_text("load,metal,sag\\n1,tin,0.4\\n2,iron,-1\\n")
        ...     runs = dr.read_table(path, ["load", "metal"], "sag", failed=-1)
        >>> runs.inputs.labels[1], runs.f.tolist()
        (('iron', 'tin'), [0.4, nan])
    """
    options = TextOptions(delimiter, decimal, header, encoding)
    more = {"sheet": sheet, "label": label, "failed": failed, "units": units}
    runs = TableRuns(path, inputs, outputs, gradients, grad_units, weight, distributions, options, **more)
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
    write_runs(location, chain(held, blocks), runs.inputs, runs.layout, grad_units)
    return runs.samples({name: _ScratchArray(array, folder) for name, array in open_zarr(location).arrays.items()})


class _ScratchArray(StoredArray):
    """Keeps its folder alive. Workers on other machines cannot see that folder, so they are sent the rows."""

    is_shared = False

    def __init__(self, stored: StoredArray, folder: object) -> None:
        super().__init__(stored.array, {"id": stored.identity})
        self.folder = folder


@dataclass
class ImportReport:
    """What went into a store. `failed`, `gradients` and `outside` count runs, by output or by input.

    `passed_over` names the columns that label the runs, and `unmatched` counts the results that had no inputs.
    """

    store: str
    inputs: list[dict[str, Any]]
    outputs: dict[str, str]
    passed_over: list[str]
    runs: int = 0
    failed: dict[str, int] = field(default_factory=dict)
    gradients: dict[str, int] = field(default_factory=dict)
    outside: dict[str, int] = field(default_factory=dict)
    unmatched: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        kinds: dict[str, list[str]] = {}
        for entry in self.inputs:
            names = [name + (f" ({entry['unit']})" if "unit" in entry else "") for name in entry["names"]]
            kinds.setdefault(_spelt(entry["distribution"] or {"kind": "no distribution"}), []).extend(names)
        lines = [f"Imported {self.runs:,} runs to {self.store}", f"Inputs ({sum(map(len, kinds.values()))})"]
        lines += [f"  {', '.join(names)}: {kind}" for kind, names in kinds.items()]
        lines += [f"Outputs ({len(self.failed)})"]
        lines += [
            f"  {self.outputs[name]}: {count:,} failed, {self.gradients[name]:,} with gradients"
            for name, count in self.failed.items()
        ]
        lines += [f"{name} is outside its declared bounds in {n:,} of the runs." for name, n in self.outside.items()]
        if self.passed_over:
            lines.append(f"Taken for labels of the runs: {', '.join(self.passed_over)}")
        if self.unmatched:
            lines.append(f"Rows left out, as the file of the inputs lacks their labels: {self.unmatched:,}")
        return "\n".join(lines)


def _spelt(distribution: Mapping[str, Any]) -> str:
    kind, *values = distribution.values()
    shown = distribution.get("labels") or [value for value in values if isinstance(value, float | int | str)]
    listed = ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in shown)
    return f"{kind}({listed})" if listed else kind


def import_runs(
    runs: TableRuns, store: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None
) -> ImportReport:
    """Write the runs to a store as they are read."""
    location = Location.of(store, storage_options)
    labels = [each.table.names[place] for each in runs.claims for place in sorted(each.passed_over - set(each.roles))]
    outputs = {name: str(output) for name, output in runs.layout.items()}
    report = ImportReport(str(location), runs.inputs.to_list(), outputs, list(dict.fromkeys(filter(None, labels))))
    write_runs(location, _counted(runs, report), runs.inputs, runs.layout, runs.grad_units, overwrite=overwrite)
    return report


def _counted(runs: TableRuns, report: ImportReport) -> Iterator[Block]:
    inputs, layout = runs.inputs, runs.layout
    failed, gradients, outside = np.zeros(len(layout), int), np.zeros(len(layout), int), np.zeros(len(inputs), int)
    for block in with_progress("Importing", runs.blocks()):
        x = block["x"]
        done = layout.present(block["f"]) & np.isfinite(x).all(axis=1, keepdims=True)
        failed += len(x) - done.sum(axis=0)
        if "grad" in block:
            gradients += (done & layout.present(np.fmax.reduce(block["grad"], axis=-1))).sum(axis=0)
        if inputs.declared.any() and (beyond := (x < inputs.low) | (x > inputs.high)).any():
            outside += beyond.sum(axis=0)
        report.runs += len(x)
        yield block
    report.failed = dict(zip(layout, failed.tolist(), strict=True))
    report.gradients = dict(zip(layout, gradients.tolist(), strict=True))
    report.outside = {name: count for name, count in zip(inputs.names, outside.tolist(), strict=True) if count}
    report.unmatched = max((pairing.unmatched for pairing in runs.pairings), default=0)


def with_progress(description: str, blocks: Iterable[Block]) -> Iterator[Block]:
    # A total of 0 is unknown to tqdm, which then shows the count and the rate.
    with progress_bar(description, 0, " rows") as bar:
        for block in blocks:
            yield block
            bar.update(len(block["x"]))
