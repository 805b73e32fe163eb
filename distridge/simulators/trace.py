"""The files that a simulator touches while it runs, as an audit hook in its Python processes reports them."""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Self

from distridge.simulators.tracing import sitecustomize

_thread = threading.local()


@dataclass
class Touched:
    """What one run did. A stamp is a time of change in nanoseconds, and `start` is that of the run's beginning."""

    start: int
    # For each path, its stamp at the first event of each kind.
    files: dict[str, dict[str, int]] = field(default_factory=dict)


class Trace:
    """A file to which the hooks append. It serves one run at a time."""

    def __init__(self, file: IO[bytes], path: str = "") -> None:
        """Other processes report to the `path`. Without one, it is the thread of the run that reports."""
        self._file, self.path = file, path

    @classmethod
    def named(cls) -> Self:
        file = tempfile.NamedTemporaryFile("a+b", buffering=0, prefix="distridge-trace-")  # noqa: SIM115
        return cls(file, file.name)

    @classmethod
    def in_process(cls) -> Self:
        _install_here()
        return cls(tempfile.TemporaryFile("a+b", buffering=0))

    def environment(self) -> dict[str, str]:
        """The variables that make a process, and those that it starts, report here."""
        return traced(os.environ | {sitecustomize.VARIABLE: self.path})

    @contextlib.contextmanager
    def run(self) -> Iterator[Touched]:
        """It is filled in as the block ends, however that is."""
        descriptor = self._file.fileno()
        # By the clock of files, which lags behind that of time.time.
        os.utime(descriptor)
        touched = Touched(os.fstat(descriptor).st_ctime_ns)
        _thread.file = None if self.path else self._file
        try:
            yield touched
        finally:
            _thread.file = None
            if size := os.fstat(descriptor).st_size:
                fields = os.fsdecode(os.pread(descriptor, size, 0)).split("\0")[:-1]
                self._file.truncate(self._file.seek(0))
                for kind, stamp, path in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
                    touched.files.setdefault(path, {}).setdefault(kind, int(stamp))

    def close(self) -> None:
        self._file.close()


def traced(environment: Mapping[str, str]) -> dict[str, str]:
    """These variables, with the hook first on PYTHONPATH."""
    folders = [os.path.dirname(sitecustomize.__file__), environment.get("PYTHONPATH", "")]
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


@functools.cache
def _install_here() -> None:
    """Python cannot remove an audit hook, so this one stays, and reports nothing outside a run."""

    def report(path: str, event: bytes) -> None:
        if file := getattr(_thread, "file", None):
            file.write(event)

    sitecustomize.install(report)
