"""A worker's check that each run read the same files as all the others of its campaign."""

import os
import threading
import time
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from distridge.data.objects import Objects
from distridge.data.observed import OUTPUT, Observed
from distridge.errors import DistridgeError
from distridge.simulators.contents import SCRIPT_SUFFIXES, Contents
from distridge.simulators.places import is_own_file
from distridge.simulators.trace import Touched
from distridge.simulators.tracing.sitecustomize import NAMED, READ, UPDATED, WRITTEN, stamp

# A file that seems edited may be one that another run has just written. That run has this long to say so.
DOUBT_SECONDS = 1.0


@dataclass(frozen=True)
class Tracking:
    """Every run reads the `live` paths. `untracked` has patterns to ignore, and `known` the digests so far."""

    live: list[str]
    untracked: list[str]
    known: dict[str, str] = field(default_factory=dict)

    def covers(self, path: str) -> bool:
        return not any(fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in self.untracked)


class FileWatch:
    """Shared by the threads of a worker. Its checks raise, which stops the campaign."""

    def __init__(self, tracking: Tracking, objects: Objects, epoch: str) -> None:
        self._tracking, self._objects, self._epoch = tracking, objects, epoch
        self._observed = Observed(dict(tracking.known))
        self._contents = Contents()
        self._lock = threading.Lock()
        self._edited: list[str] = []

    def before(self) -> None:
        self._stop_at(self._edited or [path for path in self._tracking.live if self._differs(path)])

    def after(self, touched: Touched, directory: Path | None, *, succeeded: bool) -> None:
        """Called before the run's result is saved, so that the store knows the files behind each result."""
        files = self._own(touched, directory)
        self.note_outputs(touched, directory)
        edited = [path for path in self._tracking.live if self._differs(path)]
        fresh = {}
        for path, events in files.items():
            known, opened, now = self._observed.files.get(path), events.get(READ, min(events.values())), stamp(path)
            if known == OUTPUT or os.path.isdir(path):
                continue
            if known:
                # What it was when it was opened counts too, as an edit may have been undone since.
                was_opened_as_known = opened == now or self._contents.earlier(path, opened) == known
                if self._differs(path) or not was_opened_as_known:
                    edited.append(path)
            elif not os.path.isfile(path) or _may_be_made_in_run(path, events, touched.start):
                continue
            elif opened != now:
                edited.append(path)
            elif succeeded and (digest := self._contents.digest(path)):
                fresh[path] = digest
        self._stop_at(edited)
        if fresh:
            self._register(fresh)

    def note_outputs(self, touched: Touched, directory: Path | None) -> None:
        def is_output(path: str, events: dict[str, int]) -> bool:
            now = stamp(path)
            is_written = WRITTEN in events or events.get(UPDATED, now) != now or events.get(NAMED) == 0
            return is_written and os.path.isfile(path) and self._observed.files.get(path) != OUTPUT

        if outputs := {path: OUTPUT for path, e in self._own(touched, directory).items() if is_output(path, e)}:
            Observed(outputs).add(self._objects, self._epoch, durable=False)
            with self._lock:
                self._observed.files |= outputs

    def _own(self, touched: Touched, directory: Path | None) -> dict[str, dict[str, int]]:
        """The files that count. A run's directory holds only copies, and what the run made."""
        inside = (f"{directory}/", f"{os.path.realpath(directory)}/") if directory else ()
        return {
            path: events
            for path, events in touched.files.items()
            if not path.startswith(inside) and is_own_file(path) and self._tracking.covers(path)
        }

    def _differs(self, path: str) -> bool:
        known = self._observed.files.get(path, OUTPUT)
        return known != OUTPUT and self._contents.digest(path) != known

    def _register(self, fresh: dict[str, str]) -> None:
        """Of two workers that add different digests at once, at least one sees the other's."""
        key = Observed(fresh).add(self._objects, self._epoch)
        with self._lock:
            seen = replace(self._observed, files=dict(self._observed.files), keys=set(self._observed.keys))
            seen.refresh(self._objects, self._epoch)
            if not (edited := [path for path, digest in fresh.items() if seen.files[path] not in (digest, OUTPUT)]):
                self._observed = seen
                return
        self._objects.delete([key])
        self._stop_at(edited)

    def _stop_at(self, edited: list[str]) -> None:
        if not edited:
            return
        time.sleep(DOUBT_SECONDS)
        with self._lock:
            self._observed.refresh(self._objects, self._epoch)
        if edited := [path for path in edited if self._observed.files.get(path) != OUTPUT]:
            self._edited = edited
            raise DistridgeError(
                f"{min(edited)} changed while the campaign ran, or differs between workers, so the campaign has "
                "stopped. No result that it could have affected was saved. Undo the edit and run the campaign "
                "again, or pass on_change='keep' or 'rerun'. If the simulator's own programs write this file, name "
                "it in untracked=."
            )


def _may_be_made_in_run(path: str, events: dict[str, int], start: int) -> bool:
    """Compiled code and other programs write unseen. Their files are new when read, or were named in a command."""
    is_argument = READ not in events and Path(path).suffix not in SCRIPT_SUFFIXES
    opened = stamp(path) if is_argument else events.get(READ, min(events.values()))
    return opened >= start or not opened
