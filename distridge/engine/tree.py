"""The one tree reduction: every pass over the rows is a graph built here."""

import functools
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import dask.config
import dask.utils
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

from distridge.data.blocks import BLOCK_BYTES, Span, block_edges
from distridge.data.samples import Samples
from distridge.data.stored_array import StoredArray
from distridge.engine.preflight import REACH_SECONDS, check_workers, checked_task, explained, same
from distridge.engine.progress import progress_bar
from distridge.engine.scheduler import Scheduler
from distridge.engine.tuning import tuned_numerics
from distridge.reductions.outputs import ByOutput, Columns, Runs
from distridge.reductions.rows import Reduction, Summary

FAN_IN = 8
MAX_BLOCK_SCALE = 6
TASK_BYTES = 2**29
# Rows that travel inside a task are held whole, and more than once, by its worker.
TRAVELLING_TASK_BYTES = 2**26
MAX_TASKS = 4096
# About what a thread sums in the time that one more task costs a cluster.
TASK_COST_BYTES = 2**24
# Reductions up to this size travel inside each task.
EMBEDDED_BYTES = 2**16
CLUSTER_CACHE_SHARE = 0.25
LOCAL_CACHE = "256MiB"

Summaries = dict[Columns, Any]


class Passes:
    """Runs reductions over the rows, for any number of outputs at once, and counts the passes.

    After `expect_more()`, rows that fit in memory are kept there for the passes that follow.
    """

    def __init__(self, samples: Samples, scheduler: Any = None, summary_bytes: int = 0) -> None:
        """`summary_bytes` is the size of a large summary. Smaller blocks would make merging all the work."""
        self.samples = samples
        self.scheduler = Scheduler.of(scheduler)
        self.count = 0
        self._block_scale = min(max(1, round(summary_bytes / BLOCK_BYTES)), MAX_BLOCK_SCALE)
        self._keep = False
        self._kept: dict[frozenset[str], list[Any]] = {}

    def expect_more(self) -> None:
        self._keep = True

    def of_output(self, output: Columns, reduction: Reduction[Summary]) -> Summary:
        return self({output: reduction})[output]

    def __call__(self, reductions: Mapping[Columns, Reduction[Any]]) -> Summaries:
        """One pass, with a reduction for each of some outputs."""
        reduction = ByOutput(reductions)
        if (client := self.scheduler.client) is None:
            return self._pass(reduction)
        with explained(client):
            if not self.count:
                shared = [array for array in self.samples.arrays.values() if getattr(array, "is_shared", False)]
                check_workers(client, functools.partial(_check_identities, shared))
            return self._pass(reduction)

    def _pass(self, reduction: ByOutput) -> Summaries:
        self.count += 1
        arrays = self.samples.arrays
        if not reduction.needs_gradients and "f" in arrays:
            arrays.pop("grad", None)
        if not reduction.needs_inputs:
            del arrays["x"]
        elif reduction.takes_records and isinstance(arrays["x"], StoredArray):
            arrays["x"] = arrays["x"].by_records()
        whole = Span(arrays, block_edges(list(arrays.values()), self._block_scale), scale=self._block_scale)
        lazy = any(dask.is_dask_collection(array) for array in arrays.values())
        if self.scheduler.is_default and len(whole.edges) == 2 and not (lazy or whole.is_stored):
            return _summarise(reduction, whole)

        graph: dict[Any, Any] = {}
        spans = _dask_spans(whole, graph) if lazy else self._spans(whole)
        with progress_bar(f"Pass {self.count}", len(whole), " rows") as bar:
            return self._run(reduction, spans, graph, bar)

    def _spans(self, whole: Span) -> list[Any]:
        """The rows of each task: a Span, or on a cluster the future of one that is kept in memory."""
        for names, kept in self._kept.items():
            if names.issuperset(whole.arrays):
                return kept
        scheduler = self.scheduler
        travels = not (scheduler.in_process or whole.is_shared)
        spans = whole.split(self._task_sizes(whole.nbytes, TRAVELLING_TASK_BYTES if travels else TASK_BYTES))
        keep = self._keep and whole.nbytes <= self._cache_bytes()
        if travels:
            spans = [span.loaded() for span in spans]
        if keep and (scheduler.client or (whole.is_stored and scheduler.in_process)):
            # As tasks, not scattered data, so that the cluster can load them again after losing a worker.
            name = f"distridge-load-{uuid.uuid4().hex}"
            graph = {(name, i): self._task((name, i), span.loaded) for i, span in enumerate(spans)}
            options = {"sync": False} if scheduler.client else {}
            with _in_order(graph, graph):
                spans = self._kept[frozenset(whole.arrays)] = list(scheduler.get(graph, list(graph), **options))
        return spans

    def _task_sizes(self, nbytes: int, most: int) -> list[float]:
        """Rounds of one task a thread. On a cluster the last ones halve, so that unequal workers end together."""
        threads = max(1, self.scheduler.threads())
        count = max(1, min(math.ceil(nbytes / (threads * most)), MAX_TASKS // threads))
        rounds = [nbytes / (threads * count)] * count
        round_cost = threads * TASK_COST_BYTES * self._block_scale
        while self.scheduler.client and (len(rounds) == 1 or rounds[-1] > round_cost):
            rounds[-1:] = [rounds[-1] / 2] * 2
        return [size for size in rounds for _ in range(threads)]

    def _task(self, key: Any, function: Callable[..., Any], *args: Any) -> Task:
        return (checked_task if self.scheduler.client else Task)(key, function, *args)

    def _cache_bytes(self) -> float:
        if (setting := dask.config.get("distridge.cache", None)) is not None:
            return dask.utils.parse_bytes(setting)
        if self.scheduler.client is None:
            return dask.utils.parse_bytes(LOCAL_CACHE)
        return CLUSTER_CACHE_SHARE * sum(worker["memory_limit"] or 0 for worker in self.scheduler.workers())

    def _run(self, reduction: ByOutput, spans: list[Any], graph: dict[Any, Any], bar: Any) -> Summaries:
        # Equal keys would return an earlier pass's result.
        name = uuid.uuid4().hex
        tick = bar.update if self.scheduler.in_process else None
        shared: Any = self._task(f"distridge-reduction-{name}", functools.partial(same, reduction))
        # Dask first sends the tasks that depend on a result to the one worker that has it.
        if sizeof(shared.args) > EMBEDDED_BYTES:
            graph[shared.key], shared = shared, TaskRef(shared.key)
        leaves = [(f"distridge-summarise-{name}", index) for index in range(len(spans))]
        for key, span in zip(leaves, spans, strict=True):
            if isinstance(span, Span):
                graph[key] = self._task(key, functools.partial(_summarise, blocks=span, tick=tick), shared)
            else:
                graph[key] = self._task(key, _summarise, shared, span, tick)
        level: list[Any] = leaves
        while len(level) > 1:
            groups = [level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN)]
            level = [(f"distridge-merge-{name}", len(graph) + index) for index in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = self._task(key, _merge, shared, *map(TaskRef, group))
        if self.scheduler.client is None:
            with tuned_numerics():
                return self.scheduler.get(graph, level[0])

        # Holding the leaves' own futures would keep every summary in memory. Any small result marks their end.
        marks = [] if bar.disable else [(f"distridge-mark-{name}", index) for index in range(len(leaves))]
        graph |= {key: Task(key, callable, TaskRef(leaf)) for key, leaf in zip(marks, leaves, strict=False)}
        # Rows that other tasks make stay in Dask's own order, which holds the fewest blocks at once.
        with _in_order(graph, () if isinstance(spans[0], TaskRef) else leaves):
            # Dask keeps to priorities only among the keys that are asked for, so the leaves are, and then let go.
            futures = self.scheduler.get(graph, [level[0], *(marks or leaves)], sync=False)[: 1 + len(marks)]
        for future in self.scheduler.finished(futures):
            if future is futures[0] or future.status != "finished":
                break
            bar.update(bar.total / len(marks))
        return futures[0].result()


def _in_order(graph: dict[Any, Any], keys: Iterable[Any]) -> Any:
    """A context in which a cluster starts these tasks in the order given."""
    priorities = {key: -place for place, key in enumerate(keys)}
    for key, task in graph.items():
        # A task that ranked above those it needs would have them started first.
        priorities.setdefault(key, min((priorities.get(k, 0) for k in getattr(task, "dependencies", ())), default=0))
    return dask.annotate(priority=priorities.get)


def _summarise(reduction: ByOutput, blocks: Iterable[Runs], tick: Callable[[int], Any] | None = None) -> Summaries:
    def summary(rows: Runs) -> Summaries:
        result = reduction.summarise(rows)
        if tick:
            tick(len(rows))
        return result

    with tuned_numerics():
        return functools.reduce(reduction.merge, map(summary, blocks))


def _merge(reduction: ByOutput, *summaries: Summaries) -> Summaries:
    return functools.reduce(reduction.merge, summaries)


def _check_identities(arrays: Iterable[Any]) -> None:
    for array in arrays:
        array.check_identity(REACH_SECONDS)


def _dask_spans(whole: Span, graph: dict[Any, Any]) -> list[Any]:
    """References to one Span for each block of a Dask array's rows, with the tasks that make them."""
    import dask.array

    model = max(filter(dask.is_dask_collection, whole.arrays.values()), key=lambda array: array.size)
    heights = model.chunks[0]
    blocks = {}
    for role, array in whole.arrays.items():
        chunks = (heights, *array.shape[1:])
        if not dask.is_dask_collection(array):
            array = dask.array.from_array(array, chunks=chunks, name=False)
        array = array.rechunk(chunks)
        graph.update(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
        blocks[role] = list(dask.core.flatten(array.__dask_keys__()))
    name, offset, spans = f"distridge-span-{uuid.uuid4().hex}", 0, []
    for index, height in enumerate(heights):
        empty = Span(dict.fromkeys(blocks), [], offset, whole.scale)
        graph[name, index] = Task((name, index), _filled, empty, *(TaskRef(k[index]) for k in blocks.values()))
        spans.append(TaskRef((name, index)))
        offset += height
    return spans


def _filled(span: Span, *arrays: Any) -> Span:
    return replace(span, arrays=dict(zip(span.arrays, arrays, strict=True)), edges=block_edges(arrays))
