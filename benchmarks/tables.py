"""Importing a 1 GB CSV, against Arrow's streaming reader plus writing the same arrays."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import distridge as dr
from benchmarks.harness import Figure, best_time, duration, main, peak_memory
from distridge.tables.layout import TextOptions
from distridge.tables.read import import_runs
from distridge.tables.runs import TableRuns

INPUTS = 20
NAMES = [*(f"x{n}" for n in range(1, INPUTS + 1)), "f", *(f"g{n}" for n in range(1, INPUTS + 1))]


def write_csv(path: Path, size: int) -> np.ndarray:
    """A file of at least `size` bytes that repeats a block of random rows. Gives all its numbers."""
    block = np.random.default_rng(0).uniform(-1, 1, (2000, len(NAMES)))
    lines = "".join(",".join(map(repr, row)) + "\n" for row in block.tolist()).encode()
    repeats = -(-size // len(lines))
    with path.open("wb") as file:
        file.write(",".join(NAMES).encode() + b"\n")
        file.writelines([lines] * repeats)
    return np.tile(block, (repeats, 1))


def import_csv(scratch: Path, quick: bool) -> Iterator[Figure]:
    path, store = scratch / "runs.csv", scratch / "runs.zarr"
    values = write_csv(path, 10**7 if quick else 10**9)
    runs = dr.Samples(values[:, :INPUTS].copy(), values[:, INPUTS].copy(), values[:, INPUTS + 1 :].copy())
    size = f"{path.stat().st_size / 1e6:,.0f} MB CSV"

    def read() -> None:
        types = csv.ConvertOptions(column_types=dict.fromkeys(NAMES, pa.float64()))
        assert sum(map(len, csv.open_csv(path, convert_options=types))) == len(values)

    def write() -> None:
        shutil.rmtree(store, ignore_errors=True)
        runs.to_zarr(store)

    def both() -> None:
        shutil.rmtree(store, ignore_errors=True)
        import_runs(TableRuns(path, "x*", "f", "g*", "physical", None, None, TextOptions()), store)

    reading, writing, importing = (best_time(work, repeats=2) for work in (read, write, both))
    assert np.array_equal(dr.open_zarr(store).grad, runs.grad)
    yield Figure(
        f"Import a {size}: time over reader plus writing",
        f"{duration(importing)} against {duration(reading)} + {duration(writing)}",
        importing / (reading + writing),
        at_most=1.5,
    )
    code = "import distridge as dr; dr.read_table({!r}, 'x*', 'f', 'g*')"
    write_csv(scratch / "quarter.csv", path.stat().st_size // 4)
    quarter, whole = (peak_memory(code.format(str(file)))[0] for file in (scratch / "quarter.csv", path))
    yield Figure(
        f"`read_table` on a {size}: peak memory over that for a quarter of it",
        f"{whole / 1e6:.0f} MB against {quarter / 1e6:.0f} MB",
        whole / quarter,
        at_most=1.25,
    )


if __name__ == "__main__":
    main(import_csv)
