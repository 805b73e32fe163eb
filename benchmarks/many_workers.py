"""What a task costs the scheduler on 64 workers, and how large the summaries are that workers exchange."""

import asyncio
import logging
import multiprocessing
import pickle
import time
from contextlib import contextmanager
from unittest import mock

import dask
import numpy as np
from distributed import Client, Scheduler, Worker

import distridge as dr
from benchmarks.harness import Figure, duration, main
from benchmarks.problems import PLAIN, ridge
from distridge.engine import tree
from distridge.engine.network import DASHBOARD, LOOPBACK

# Left on, the self-monitoring of 64 idle workers would fill a small machine's cores.
QUIET_WORKER = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


def _serve(scheduler_file, is_worker):
    async def serve():
        options = {"host": LOOPBACK, "port": 0, "dashboard_address": DASHBOARD, "scheduler_file": scheduler_file}
        async with Worker(nthreads=1, memory_limit="1GB", **options) if is_worker else Scheduler(**options) as node:
            await node.finished()

    logging.disable(logging.WARNING)
    with dask.config.set(QUIET_WORKER if is_worker else {}):
        asyncio.run(serve())


@contextmanager
def _cluster(scratch, workers):
    """The scheduler has a process to itself, so that its processor time is its own."""
    context, path = multiprocessing.get_context("forkserver"), str(scratch / "scheduler.json")
    context.set_forkserver_preload(["distributed", "distridge.fitting", "distridge.campaign.worker"])
    processes = [context.Process(target=_serve, args=(path, index > 0), daemon=True) for index in range(workers + 1)]
    try:
        for process in processes:
            process.start()
        with Client(scheduler_file=path) as client:
            client.wait_for_workers(workers, timeout=300)
            yield client
    finally:
        for process in filter(lambda process: process.pid, reversed(processes)):
            process.kill()
            process.join()


def _counters(dask_scheduler):
    return time.perf_counter(), time.process_time(), dask_scheduler.n_tasks


def _spent(client, work):
    """The seconds that pass, those of the scheduler's processor, and the tasks that finish."""
    before = client.run_on_scheduler(_counters)
    work()
    return np.subtract(client.run_on_scheduler(_counters), before)


def scheduler_time(scratch, quick):
    workers, run_seconds, rounds = (3, 0.1, 3) if quick else (64, 1.0, 12)
    runs, inputs = workers * rounds, {"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1)}

    def simulator(x):
        time.sleep(run_seconds)
        return x[0]

    def campaign(name, rows):
        dr.sample(scratch / name, inputs, rows)
        return _spent(client, lambda: dr.evaluate(scratch / name, simulator, isolate=False))

    tall = scratch / "tall.zarr"
    ridge(workers * 100_000, 10, 2, lazy=True, gradients=False).to_zarr(tall)
    with _cluster(scratch, workers) as client:
        campaign("warm.zarr", workers)
        seconds, busy, _ = _spent(client, lambda: time.sleep(3 * run_seconds))
        idle = busy / seconds
        yield Figure(f"Share of a core that the scheduler spends on {workers} idle workers", "heartbeats", idle)

        def per_task(seconds, busy, tasks):
            return (busy - idle * seconds) / tasks

        plain = _spent(client, lambda: client.gather(client.map(time.sleep, [run_seconds] * runs, pure=False)))
        ours = campaign("runs.zarr", runs)
        detail = f"{duration(plain[0])} / {duration(ours[0])}"
        work = f"Throughput of {runs} runs of {run_seconds:g} s on {workers} workers / plain Dask tasks"
        yield Figure(work, detail, plain[0] / ours[0], at_least=0.8)
        fitting = _spent(client, lambda: dr.fit(tall, dim=2, degree=3, **PLAIN))
        for name, spent in (("campaign", ours), ("fit", fitting)):
            detail = f"{duration(per_task(*spent))} / {duration(per_task(*plain))}, {spent[2]:.0f} tasks"
            ratio = per_task(*spent) / per_task(*plain)
            yield Figure(f"Scheduler time per task of a {name} / of a plain Dask task", detail, ratio, at_most=3)


def _largest_summaries(samples):
    """The pickled bytes of the largest summary that a task hands on, for each pass of a fit."""
    sizes, summarise = {}, tree._summarise

    def measured(reduction, blocks, tick=None):
        summary = summarise(reduction, blocks, tick)
        _, largest = sizes.get(id(reduction), (None, 0))
        sizes[id(reduction)] = reduction, max(largest, len(pickle.dumps(summary, protocol=5)))
        return summary

    with mock.patch.object(tree, "_summarise", measured):
        dr.fit(samples, dim=2, degree=3, scheduler="synchronous", **PLAIN)
    return [size for _, size in sizes.values()]


def summary_bytes(scratch, quick):
    for inputs in (10,) if quick else (10, 100):
        few, many = (_largest_summaries(ridge(rows, inputs, 2)) for rows in (100_000, 400_000))
        detail = f"first pass {many[0]:,} B, later passes at most {max(many[1:]):,} B"
        work = f"Bytes of a summary with {inputs} inputs and gradients, 400,000 rows / 100,000"
        yield Figure(work, detail, max(many) / max(few), at_most=1.2)


if __name__ == "__main__":
    main(scheduler_time, summary_bytes)
