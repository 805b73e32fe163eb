"""What a worker process keeps between the tasks of one campaign: its child processes, and a chunk of x."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from distridge.campaign.file_watch import FileWatch, Tracking
from distridge.data.chunk_file import ChunkedArray, read_document
from distridge.data.objects import Objects
from distridge.engine.task_map import worker_cores
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.simulators.base import Request, Simulator
from distridge.simulators.child import POLL_SECONDS, Child, Stopped
from distridge.simulators.differences import Stencil
from distridge.simulators.parcel import Parcel
from distridge.simulators.results import Outcome, call
from distridge.simulators.trace import Trace

if TYPE_CHECKING:
    from distridge.numerics.space import InputSpace

# A child whose driver was killed hears nothing of it, so it is ended once it has idled this long.
IDLE_SECONDS = 3.0
IDLE_LOAD_TIMES = 5
STOP_SECONDS = 10.0


@dataclass(frozen=True, repr=False)
class Job:
    """What all tasks of one call share."""

    token: str
    store_identity: str
    epoch: str
    tracking: Tracking
    x: ChunkedArray
    simulator: Simulator | Parcel
    request: Request
    stencil: Stencil | None
    isolate: bool
    threads: int
    timeout: float | None
    retries: int
    workspace: Path | None
    keeps_successes: bool
    # The inputs, if the store holds its gradients in normalised units.
    normalized: "InputSpace | None"
    # Those that the user has described, by output.
    shapes: dict[str, tuple[int, ...]]
    # Only to see what the results are like: at the rows themselves, or with a stencil at one point near each.
    is_pilot: bool = False
    # The driver waits for each result, to choose the next rows by it.
    hands_back: bool = False

    @property
    def objects(self) -> Objects:
        return self.x.objects


Caller = Callable[[Array, Request, Path | None], Outcome]

_lock = threading.Lock()
_sessions: dict[str, "Session"] = {}
_ended: set[str] = set()


class Session:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.ending = threading.Event()
        self._idle: list[Child] = []
        self._busy = 0
        self._linger = IDLE_SECONDS
        self._has_seen_store = False
        self._used_at = time.monotonic()
        self._chunk: tuple[int, Array] | None = None
        self._loaded: Simulator | None = None
        self._watch = FileWatch(job.tracking, job.objects, job.epoch)
        cores = worker_cores()
        self._cores = threading.Semaphore(max(1, cores // job.threads) if cores else 2**30)

    @classmethod
    @contextlib.contextmanager
    def entered(cls, job: Job, linger: float) -> Iterator["Session"]:
        with _lock:
            if job.token in _ended:
                raise Stopped
            if job.token not in _sessions:
                _sessions[job.token] = cls(job)
                threading.Thread(target=_sessions[job.token]._expire, name="distridge-session", daemon=True).start()
            session = _sessions[job.token]
            session._busy += 1
            session._linger = max(session._linger, linger)
        try:
            yield session
        finally:
            with _lock:
                session._busy -= 1
                session._used_at = time.monotonic()

    def check_store(self) -> None:
        if not self._has_seen_store:
            check_identity(self.job.objects, self.job.store_identity)
            self._has_seen_store = True

    def inputs(self, rows: Array) -> Array:
        array = self.job.x
        chunks, offsets = np.divmod(rows, array.height)
        cuts = [0, *(np.flatnonzero(np.diff(chunks)) + 1), len(rows)]
        x = np.empty((len(rows), array.shape[1]))
        for first, last in itertools.pairwise(cuts):
            held = self._chunk
            if held is None or held[0] != chunks[first]:
                held = self._chunk = chunks[first], array.require(chunks[first])
            np.take(held[1], offsets[first:last], axis=0, out=x[first:last], mode="clip")
        return x

    @contextlib.contextmanager
    def caller(self, stopped: Callable[[], bool]) -> Iterator[Caller]:
        """The simulator, for this thread alone, once the worker has the cores for it."""
        job = self.job
        with contextlib.ExitStack() as stack:
            while not self._cores.acquire(timeout=POLL_SECONDS):
                if stopped():
                    raise Stopped
            stack.callback(self._cores.release)
            if not job.isolate:
                trace = stack.enter_context(contextlib.closing(Trace.in_process()))
                yield partial(self._watched, trace, self._call_here)
                return
            assert isinstance(job.simulator, Parcel)
            with _lock:
                child = self._idle.pop() if self._idle else Child(job.simulator, job.threads, job.timeout)
            stack.callback(self._give_back, child)
            yield partial(self._watched, child.trace, partial(child.call, stopped=stopped))

    def _call_here(self, x: Array, request: Request, directory: Path | None) -> Outcome:
        simulator = self.job.simulator
        self._loaded = self._loaded or (simulator.load() if isinstance(simulator, Parcel) else simulator)
        return call(self._loaded, x.copy(), request, directory)

    def _watched(self, trace: Trace, caller: Caller, x: Array, request: Request, directory: Path | None) -> Outcome:
        self._watch.before()
        try:
            with trace.run() as touched:
                outcome = caller(x, request, directory)
        except Stopped:
            self._watch.note_outputs(touched, directory)
            raise
        self._watch.after(touched, directory, succeeded=not outcome.reason)
        return outcome

    def _give_back(self, child: Child) -> None:
        with _lock:
            if not self.ending.is_set():
                return self._idle.append(child)
        child.close()

    def _expire(self) -> None:
        while not self.ending.wait(IDLE_SECONDS / 3):
            with _lock:
                limit = self._linger + IDLE_LOAD_TIMES * max((child.load_seconds for child in self._idle), default=0)
                if self._busy or time.monotonic() - self._used_at < limit:
                    continue
                _sessions.pop(self.job.token, None)
            self.close()

    def close(self) -> None:
        with _lock:
            self.ending.set()
            idle, self._idle = self._idle, []
        for child in idle:
            child.close()
        deadline = time.monotonic() + STOP_SECONDS
        while self._busy and time.monotonic() < deadline:
            time.sleep(0.01)


def end_session(token: str) -> None:
    """End a campaign's runs and children in this process, and wait for its tasks to save what has finished."""
    with _lock:
        _ended.add(token)
        session = _sessions.pop(token, None)
    if session:
        session.close()


def check_identity(objects: Objects, identity: str) -> None:
    root = read_document(objects, "zarr.json") or {}
    if not root.get("attributes", {}).get("distridge", {}).get("id", "").startswith(identity):
        raise DistridgeError(
            f"A worker sees no store at {objects.name}, or another one. Every worker needs the store at the "
            "same address: put it on a shared file system or an object store."
        )
