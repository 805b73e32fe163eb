"""s3fs, with conditional writes, and closing its connections at exit: left open, each worker ends with warnings."""

import atexit
import contextlib
from typing import Any

import s3fs
from zarr.core.sync import sync

CLOSE_SECONDS = 2.0

_clients: set[Any] = set()


class S3Files(s3fs.S3FileSystem):
    async def set_session(self, *args: Any, **kwargs: Any) -> Any:
        client = await super().set_session(*args, **kwargs)
        _clients.add(client)
        return client

    async def condition(self, path: str) -> dict[str, str]:
        """The arguments with which a write replaces only what is there now."""
        try:
            return {"IfMatch": (await self._info(path, refresh=True))["ETag"].strip('"')}
        except FileNotFoundError:
            return {"mode": "create"}


@atexit.register
def _close_clients() -> None:
    for client in list(_clients):
        with contextlib.suppress(Exception):
            sync(client.close(), timeout=CLOSE_SECONDS)
