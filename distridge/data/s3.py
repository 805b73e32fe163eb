"""s3fs, with conditional writes, and closing its connections at exit: left open, each worker ends with warnings."""

import asyncio
import atexit
import contextlib
from typing import Any

import s3fs

from distridge.data.remote import together

CLOSE_SECONDS = 2.0
# The most that S3 takes in one request.
MAX_PUT_BYTES = 5 * 2**30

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

    async def put_if(self, path: str, body: bytes, condition: dict[str, str]) -> None:
        """In one request, as s3fs drops the condition from an upload in parts."""
        await self._pipe_file(path, body, chunksize=MAX_PUT_BYTES, **condition)


@atexit.register
def _close_clients() -> None:
    with contextlib.suppress(Exception):
        together(lambda client: asyncio.wait_for(client.close(), CLOSE_SECONDS), list(_clients))
