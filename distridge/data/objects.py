"""The objects of a store as bytes, each written whole or not at all, and durably.

Zarr's own local writes are not flushed, so a power cut could empty a chunk that held earlier results.
Zarr is imported only for stores that are not folders, as it would slow the start of every worker.
"""

import contextlib
import errno
import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from distridge.errors import DistridgeError

T = TypeVar("T")

SCRATCH = "campaign/partial"
# How long a server may be away before a campaign gives up on it.
OUTAGE_SECONDS = 120.0
UPLOADS_AT_ONCE = 8
STALE_PAUSES = (0.0, 0.1, 0.4, 1.5)


class StorageError(DistridgeError):
    """The disk or the server did not do what was asked. It may recover."""


@dataclass(frozen=True)
class Objects:
    """A local folder `root`, or else a Zarr `StorePath`.

    What fails is tried again for `patience` seconds. `guard` is called just before each change, and may raise.
    A folder that `is_draft` is not in its place yet, so its files are written directly and not flushed.
    """

    name: str
    root: str | None
    remote: Any = field(default=None, repr=False)
    patience: float = 0.0
    guard: Callable[[], None] | None = field(default=None, repr=False)
    is_draft: bool = False

    @classmethod
    def of(cls, group: Any, name: object) -> Self:
        """The objects under a Zarr group or array."""
        from zarr.storage import LocalStore

        if isinstance(group.store, LocalStore):
            return cls(str(name), str(group.store.root.resolve() / group.path))
        return cls(str(name), None, group.store_path, 0.0 if group.read_only else OUTAGE_SECONDS)

    def __getstate__(self) -> dict[str, Any]:
        if self.root:
            return vars(self)
        from distridge.data.address import Address

        return vars(self) | {"remote": Address.of(self.remote) or self.remote}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self.root:
            from distridge.data.address import Address

            vars(self)["remote"] = self.remote.open() if isinstance(self.remote, Address) else self.remote

    def get(self, key: str) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """None stands for an object that does not exist."""
        if self.root:
            return self._trying("read", lambda: [_read_file(f"{self.root}/{key}") for key in keys])
        return self._trying("read", lambda: _remote().get(self.remote, keys))

    def keys(self, folder: str) -> list[str]:
        """Every key under a folder, at any depth."""
        return sorted(self._trying("listed", lambda: self._list(folder)))

    def put(self, key: str, *parts: Any, durable: bool = True) -> None:
        """Write the buffers as one object. Even without `durable` it survives the death of this process."""
        self.put_many([(key, parts)], durable=durable)

    def put_many(self, items: Iterable[tuple[str, Sequence[Any]]], *, durable: bool = True) -> None:
        if not self.root:
            bodies = ((key, b"".join(parts)) for key, parts in items)
            while batch := dict(islice(bodies, UPLOADS_AT_ONCE)):
                self._trying("written", partial(_remote().put, self.remote, batch, self.guard))
            return
        folders = set()
        for key, parts in items:
            self._trying("written", partial(self._write_file, key, parts, durable))
            folders.add(os.path.dirname(key))
        for folder in folders if durable and not self.is_draft else ():
            _flush_path(f"{self.root}/{folder}")

    def delete(self, keys: Sequence[str]) -> None:
        self._check_guard()
        if self.root:
            self._trying("deleted from", lambda: self._delete_files(keys))
        else:
            self._trying("deleted from", lambda: _remote().delete(self.remote, keys))

    def clear(self) -> None:
        self.delete(self.keys(""))

    def flush(self, *, contents: bool) -> None:
        """Make the store's own name durable, and with `contents` all that others have written in it."""
        if self.root:
            for folder, _, names in os.walk(self.root) if contents else ():
                for path in [*(f"{folder}/{name}" for name in names), folder]:
                    _flush_path(path)
            _flush_path(os.path.dirname(self.root))

    def _check_guard(self) -> None:
        if self.guard:
            self.guard()

    def _trying(self, verb: str, action: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + self.patience, 0.1
        while True:
            try:
                return despite_stale_handles(action)
            except (DistridgeError, MemoryError):
                raise
            except Exception as error:
                # A server that refuses, or has no such bucket, has answered.
                refused = isinstance(error, PermissionError if self.root else PermissionError | FileNotFoundError)
                if refused or time.monotonic() + pause > deadline:
                    from distridge.data.location import describe

                    raise StorageError(
                        f"{self.name} could not be {verb} ({describe(error)}). What was saved before is kept: "
                        "free some space or restore access, then try again."
                    ) from error
            time.sleep(pause)
            pause = min(2 * pause, 5)

    def _list(self, folder: str) -> list[str]:
        if self.root:
            walk = os.walk(f"{self.root}/{folder}", onerror=_raise_unless_absent)
            return [f"{path[len(self.root) + 1 :]}/{name}" for path, _, names in walk for name in names]
        return _remote().keys_under(self.remote, folder)

    def _write_file(self, key: str, parts: Iterable[Any], durable: bool) -> None:
        path, draft = f"{self.root}/{key}", f"{self.root}/{SCRATCH}/{uuid.uuid4().hex}"
        if self.is_draft:
            with self._in_folder(os.path.dirname(key), lambda: open(path, "wb")) as file:
                return file.writelines(parts)
        try:
            with self._in_folder(SCRATCH, lambda: open(draft, "xb")) as file:
                file.writelines(parts)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            self._check_guard()
            self._in_folder(os.path.dirname(key), lambda: os.replace(draft, path))
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def _in_folder(self, folder: str, action: Callable[[], T]) -> T:
        """Makes the folder if `action` misses it, but never the store's own: that was deleted on purpose."""
        try:
            return action()
        except FileNotFoundError:
            path = str(self.root)
            for part in folder.split("/"):
                path = f"{path}/{part}"
                with contextlib.suppress(FileExistsError):
                    os.mkdir(path)
                    if not self.is_draft:
                        _flush_path(os.path.dirname(path))
            return action()

    def _delete_files(self, keys: Sequence[str]) -> None:
        for key in keys:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.root}/{key}")
        for folder in {os.path.dirname(key) for key in keys} - {SCRATCH}:
            with contextlib.suppress(OSError):
                os.rmdir(f"{self.root}/{folder}")


def despite_stale_handles(action: Callable[[], T]) -> T:
    """On NFS, a file that another machine has just replaced gives ESTALE, until it is opened again by name."""
    for pause in STALE_PAUSES:
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return action()


def _read_file(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        return None


def _flush_path(path: str) -> None:
    # Some network file systems refuse to flush a folder, and a folder may just have been compacted away.
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _remote() -> Any:
    from distridge.data import remote

    return remote
