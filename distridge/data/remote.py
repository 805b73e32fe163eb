"""Requests to a Zarr store that is not a local folder. Every name is taken literally, and no failure is dropped."""

import asyncio
import contextlib
import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from zarr.buffer.cpu import Buffer
from zarr.core.sync import sync
from zarr.storage import FsspecStore, StorePath

REQUESTS_AT_ONCE = 32


def together(request: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The answers to a coroutine for each item. A store's connections belong to Zarr's event loop, so it runs there."""

    async def send() -> list[Any]:
        answers = []
        for first in range(0, len(items), REQUESTS_AT_ONCE):
            # A request left under way by another's failure could land after whatever the caller does next.
            answers += await asyncio.gather(
                *map(request, items[first : first + REQUESTS_AT_ONCE]), return_exceptions=True
            )
            for answer in answers[first:]:
                if isinstance(answer, BaseException):
                    raise answer
        return answers

    return sync(send())


def get(place: StorePath, keys: Sequence[str]) -> list[bytes | None]:
    buffers = together(lambda key: (place / key).get(), keys)
    return [None if buffer is None else buffer.to_bytes() for buffer in buffers]


def exist(place: StorePath, keys: Sequence[str]) -> list[bool]:
    return together(lambda key: (place / key).exists(), keys)


def keys_under(place: StorePath, folder: str) -> list[str]:
    """Without the empty objects by which consoles and other programs mark a folder."""
    base = posixpath.join(place.path, "")
    prefix = posixpath.join(base, folder, "")

    async def listed(prefix: str) -> list[str]:
        return [key async for key in place.store.list_prefix(prefix)]

    (keys,) = together(listed, [prefix])
    # Where a folder has no objects, s3fs lists the folder itself, by its full path.
    itself = _full_path(place, folder).rstrip("/") if isinstance(place.store, FsspecStore) else None
    return [key.removeprefix(base) for key in keys if key.rpartition("/")[2] and key != itself]


def names_in(place: StorePath) -> list[str]:
    """The objects and folders directly under a place."""

    async def listed(path: str) -> list[str]:
        return [name async for name in place.store.list_dir(path)]

    return together(listed, [place.path])[0]


def put(place: StorePath, bodies: Mapping[str, bytes], guard: Callable[[], None] | None) -> None:
    """`guard` is called just before the write, and may raise."""
    files: Any = getattr(place.store, "fs", None)
    if guard and hasattr(files, "condition"):
        # Should this process sleep between its guard and its write, the server refuses to undo a successor's
        # work, and the guard below then raises. A server that takes no conditions gets the plain write.
        with contextlib.suppress(OSError):
            paths = [_full_path(place, key) for key in bodies]
            writes = list(zip(paths, bodies.values(), together(files.condition, paths), strict=True))
            guard()
            together(lambda write: files.put_if(*write), writes)
            return
    if guard:
        guard()
    together(lambda key: (place / key).set(Buffer.from_bytes(bodies[key])), list(bodies))


def delete(place: StorePath, keys: Sequence[str]) -> None:
    async def remove(key: str) -> None:
        if not isinstance(place.store, FsspecStore):
            return await (place / key).delete()
        # Zarr's delete takes the path as a glob, and on S3 it succeeds even if the server refuses.
        with contextlib.suppress(FileNotFoundError):
            await place.store.fs._rm_file(_full_path(place, key))

    together(remove, keys)


def _full_path(place: Any, key: str) -> str:
    return posixpath.join(place.store.path, place.path, key)
