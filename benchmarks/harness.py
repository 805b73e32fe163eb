"""What the benchmarks share: timing, peak memory, and a table of figures against their targets."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Figure:
    """One row of a table. `value` is held against whichever of `at_least` and `at_most` is given."""

    work: str
    detail: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)

    def __str__(self) -> str:
        bounds = {"≥": self.at_least, "≤": self.at_most}
        target = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
        return f"| {self.work} | {self.detail} | {self.value:.3g} | {target}{' MISSED' * self.missed} |"


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The least of several wall-clock times, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def best_in_turns(*timings: Callable[[], float], rounds: int = 3) -> list[float]:
    """The least result of each timing. They take turns, as the machine's speed drifts."""
    results = [[timing() for timing in timings] for _ in range(rounds)]
    return [min(each) for each in zip(*results, strict=True)]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def peak_memory(code: str) -> tuple[float, str]:
    """Run Python code in a new process. Gives the peak resident bytes of it and its children, and what it printed."""
    peak = 0
    with tempfile.TemporaryFile("w+") as printed, psutil.Popen([sys.executable, "-c", code], stdout=printed) as process:
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, code)
        printed.seek(0)
        return peak, printed.read()


def public_data() -> Path:
    if not os.environ.get("DISTRIDGE_DATA"):
        sys.exit("Set DISTRIDGE_DATA to the folder of public data files (see CONTRIBUTING.md).")
    return Path(os.environ["DISTRIDGE_DATA"])


def main(*measures: Callable[[Path, bool], Iterable[Figure]]) -> None:
    """Print the figures of each `measure(scratch_folder, quick)`, and exit with 1 if a full run misses a target."""
    by_name = {measure.__name__: measure for measure in measures}
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="toy sizes, only to see that it runs")
    parser.add_argument("--only", nargs="+", choices=list(by_name), default=list(by_name))
    options = parser.parse_args()
    print("| Work | Measured | Figure | Target |\n|---|---|---|---|", flush=True)
    missed = False
    for name in options.only:
        with tempfile.TemporaryDirectory(prefix="distridge-benchmark-") as scratch:
            for figure in by_name[name](Path(scratch), options.quick):
                print(figure, flush=True)
                missed |= figure.missed
    sys.exit(int(missed and not options.quick))
