"""What a campaign costs beyond its simulator."""

import heapq
import os
import random
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import zarr
from scipy.stats import qmc

import distridge as dr
from benchmarks.harness import Figure, best_time, duration, main
from distridge.data import journal
from distridge.data.objects import Objects

WORKERS = 2


def unit_inputs(inputs: int) -> dict[str, dr.Uniform]:
    return {f"x{number + 1}": dr.Uniform(0, 1) for number in range(inputs)}


def timed_campaign(path: Path, simulator, **options) -> tuple[float, float]:
    """The wall-clock time of `evaluate`, and the time that its runs took together."""
    start = time.perf_counter()
    report = dr.evaluate(path, simulator, **options)
    wall = time.perf_counter() - start
    assert report.done == report.total, report
    return wall, report.seconds["total"]


def greedy_time(seconds: np.ndarray, workers: int) -> float:
    """Of a campaign with no overhead, in which each run in turn goes to the worker that is free first."""
    free_at = [0.0] * workers
    for each in seconds:
        heapq.heapreplace(free_at, free_at[0] + each)
    return max(free_at)


def short_runs(folder: Path, quick: bool) -> Iterator[Figure]:
    rows, path = 8 if quick else 400, folder / "runs.zarr"

    def simulator(x):
        time.sleep(0.05)
        return x.sum()

    dr.sample(path, unit_inputs(5), rows)
    x = list(dr.open_zarr(path).x[:])
    with dr.local_cluster(WORKERS) as client:
        client.gather(client.map(simulator, x[:WORKERS], pure=False))
        bare = best_time(lambda: client.gather(client.map(simulator, x, pure=False)), repeats=1)
        wall, working = timed_campaign(path, simulator)
    work = f"{rows} runs of 50 ms on {WORKERS} workers"
    yield Figure(f"{work}: share of time in the simulator", duration(wall), working / (WORKERS * wall), at_least=0.9)
    yield Figure(f"{work}: time over client.map", f"{duration(wall)} and {duration(bare)}", wall / bare, at_most=1.15)


def uneven_runs(folder: Path, quick: bool) -> Iterator[Figure]:
    rows, workers, longest = (8, 2, 0.1) if quick else (160, 4, 2.0)
    path = folder / "runs.zarr"
    dr.sample(path, {"seconds": dr.LogUniform(longest / 100, longest)}, rows, design="random")
    greedy = greedy_time(dr.open_zarr(path).x[:, 0], workers)
    with dr.local_cluster(workers):
        wall, _ = timed_campaign(path, lambda x: time.sleep(x[0]) or 1.0)
    work = f"{rows} runs of {duration(longest / 100)} to {duration(longest)} on {workers} workers: time over greedy"
    yield Figure(work, f"{duration(wall)} and {duration(greedy)}", wall / greedy, at_most=1.1)


def goal_runs(folder: Path, quick: bool) -> Iterator[Figure]:
    """Once the budget's last run has begun, workers fall idle one by one. The second figure ends there."""
    budget, workers, longest = (8, 2, 0.1) if quick else (52, 8, 50.0)
    log = folder / "times.log"

    def simulator(x):
        start = time.time()
        time.sleep(longest * random.Random(x.tobytes()).uniform(0.1, 1))
        with open(log, "a") as file:
            file.write(f"{start} {time.time()}\n")
        return np.sin(3 * x[:5].sum()) + ((x - 0.3) ** 2).sum()

    with dr.local_cluster(workers):
        start = time.time()
        dr.optimize(folder / "runs.zarr", simulator, inputs=unit_inputs(20), minimize="f", budget=budget, untracked=log)
        wall = time.time() - start
    runs = np.loadtxt(log) - start
    seconds, last = np.diff(runs[runs[:, 0].argsort()])[:, 0], runs[:, 0].max()
    work = f"optimize, {budget} runs of {duration(longest / 10)} to {duration(longest)} on {workers} workers"
    work += ": share of time in the simulator"
    detail = f"{duration(wall)}, and {duration(greedy_time(seconds, workers))} with no overhead"
    yield Figure(work, detail, seconds.sum() / (workers * wall), at_least=0.85)
    share = np.diff(runs.clip(max=last)).sum() / (workers * last)
    yield Figure(f"{work}, until the last run begins", duration(last), share, at_least=0.85)


def vectorised(folder: Path, quick: bool) -> Iterator[Figure]:
    rows, inputs = 2**10 if quick else 2**20, 10
    paths = (folder / f"{number}.zarr" for number in count())

    def simulator(x):
        return np.sin(x).sum(axis=1)

    def directly():
        x = qmc.Sobol(inputs, rng=0).random(rows)
        group = zarr.create_group(next(paths))
        group.create_array("x", data=x)
        group.create_array("f", data=simulator(x))

    def campaign():
        path = next(paths)
        dr.sample(path, unit_inputs(inputs), rows)
        timed_campaign(path, simulator, vectorized=True)

    direct, ours = best_time(directly), best_time(campaign)
    work = f"{rows:,} × {inputs}, vectorised: sample and evaluate over computing and writing x and f"
    yield Figure(work, f"{duration(ours)} and {duration(direct)}", ours / direct, at_most=2)


def resuming(folder: Path, quick: bool) -> Iterator[Figure]:
    """The worst case: a driver killed before it compacted anything, and one journal object for every run."""
    rows, path = 200 if quick else 100_000, folder / "runs.zarr"
    dr.sample(path, unit_inputs(10), rows)
    dr.extend(path, 1)
    objects = Objects(str(path), str(path))
    for row in range(rows):
        record = journal.Record("result", np.array([row]), np.ones(1), ("f",), np.ones((1, 1)))
        journal.write_records(objects, journal.task_folder("first", str(row // 1000)), [record], durable=False)
    work = f"{rows:,} runs in the journal"
    finding = best_time(lambda: dr.status(path), repeats=1)
    yield Figure(f"{work}: seconds to find what is left", duration(finding), finding, at_most=10)
    wall, _ = timed_campaign(path, lambda x: 1.0)
    files = sum(len(names) for _, _, names in os.walk(path))
    yield Figure(f"{work}: files after resuming", f"resumed in {duration(wall)}", files, at_most=50)


if __name__ == "__main__":
    main(short_runs, uneven_runs, goal_runs, vectorised, resuming)
