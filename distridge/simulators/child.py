"""A worker's handle on the child process that runs its simulator. The child serves one run after another."""

import contextlib
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.simulators import child_main
from distridge.simulators.base import Request, ending
from distridge.simulators.parcel import Parcel
from distridge.simulators.results import LOG_CHARACTERS, Outcome
from distridge.simulators.trace import Trace

POLL_SECONDS = 0.1
# Loading a simulator may take this long, or its timeout if that is longer.
LOAD_SECONDS = 600.0
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")]
THREAD_VARIABLES.append("VECLIB_MAXIMUM_THREADS")
# Open MPI 4 and 5 would bind the ranks of all the runs on a node to its first cores.
UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}


class Stopped(Exception):
    """The campaign no longer wants this run. The row has not failed."""


class _Gone(Exception):
    """The child ended or ran out of time."""


class Child:
    """Starts on first use, and again after a crash or a timeout."""

    def __init__(self, parcel: Parcel, threads: int, timeout: float | None) -> None:
        self._parcel, self._threads, self._timeout = parcel, threads, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()
        self.load_seconds = 0.0
        self.trace = Trace.named()

    def call(self, x: Array, request: Request, directory: Path | None, stopped: Callable[[], bool]) -> Outcome:
        try:
            if self._process is None or self._process.poll() is not None:
                self._start(stopped)
            return self._run(x, request, directory, stopped)
        except BaseException:
            self._end()
            raise

    def close(self) -> None:
        self._end()
        self.trace.close()

    def _end(self) -> None:
        if self._process is not None:
            child_main.end_processes(self._process.pid)
            self._process.wait()
            self._process = None
        with contextlib.suppress(OSError):
            self._resources.close()

    def _run(self, x: Array, request: Request, directory: Path | None, stopped: Callable[[], bool]) -> Outcome:
        self._log.truncate(0)
        start = time.monotonic()
        try:
            outcome = self._ask([(x, request, directory)], self._timeout, stopped)
        except _Gone as gone:
            outcome = Outcome(time.monotonic() - start, reason=str(gone), log=tail(self._log))
            self._end()
            return outcome
        if outcome.reason or not np.isfinite(outcome.values).all() or (request.gradient and _lacks_gradient(outcome)):
            return replace(outcome, log=tail(self._log) + outcome.log)
        return outcome

    def _start(self, stopped: Callable[[], bool]) -> None:
        # Windows has none, and there the goals' modules must still load.
        import fcntl

        self._end()
        keep, start = self._resources.enter_context, time.monotonic()
        ours, theirs = socket.socketpair()
        ours.settimeout(None)
        theirs.settimeout(None)
        lifeline, held = os.pipe()
        self._resources.callback(os.close, held)
        self._reader, self._writer = keep(keep(ours).makefile("rb")), keep(ours.makefile("wb"))
        self._selector = keep(selectors.DefaultSelector())
        self._selector.register(ours, selectors.EVENT_READ)
        parcel = self._parcel
        try:
            self._log = keep(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", child_main.__file__, str(theirs.fileno()), str(lifeline), self.trace.path],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(theirs.fileno(), lifeline),
                cwd=parcel.directory if os.path.isdir(parcel.directory) else None,
                env=UNBOUND | self.trace.environment() | dict.fromkeys(THREAD_VARIABLES, str(self._threads)),
                start_new_session=True,
            )
        except OSError as error:
            raise DistridgeError(f"No process could be started for the simulator: {error}") from error
        finally:
            theirs.close()
            os.close(lifeline)
        try:
            messages = [list(dict.fromkeys([*sys.path, *parcel.search_path])), parcel]
            problem = self._ask(messages, max(LOAD_SECONDS, self._timeout or 0), stopped)
        except _Gone as gone:
            problem = f"{gone}\n{tail(self._log)}"
        if problem:
            raise DistridgeError(
                f"The simulator could not be loaded on {socket.gethostname()}. Install what it imports on every "
                f"worker, then run the campaign again.\n{problem}"
            )
        self.load_seconds = time.monotonic() - start

    def _ask(self, messages: list[Any], timeout: float | None, stopped: Callable[[], bool]) -> Any:
        assert self._process is not None
        deadline = time.monotonic() + (timeout or np.inf)
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            for message in messages:
                pickle.dump(message, self._writer, protocol=5)
            self._writer.flush()
            while self._process.poll() is None:
                if self._selector.select(min(POLL_SECONDS, deadline - time.monotonic())):
                    return pickle.load(self._reader)
                if stopped():
                    raise Stopped
                if time.monotonic() > deadline:
                    raise _Gone(f"Timed out after {timeout:g} s")
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            raise _Gone("The simulator closed its connection to the worker") from None
        if -code in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP):
            # A batch system signals every process of a job. The worker's turn may be about to come.
            time.sleep(child_main.GRACE_SECONDS)
        if stopped():
            raise Stopped
        raise _Gone(f"The simulator's process {ending(code)}")


def tail(file: Any) -> str:
    """The end of an open binary file."""
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), LOG_CHARACTERS, max(0, size - LOG_CHARACTERS)).decode(errors="replace")


def _lacks_gradient(outcome: Outcome) -> bool:
    return len(outcome.values) == 1 and not np.isfinite(outcome.grad).all()
