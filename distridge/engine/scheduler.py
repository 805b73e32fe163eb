"""Which Dask scheduler a call uses, and how much it can do at once."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import dask.base
import dask.config
import dask.local
import dask.system
import dask.threaded

from distridge.engine.interrupts import allow_interrupt, deferred_interrupt
from distridge.errors import DistridgeError

logger = logging.getLogger("distridge")

IDLE_WARNING_SECONDS = 10.0


@dataclass(frozen=True)
class Scheduler:
    """A Dask `get` function, and its Client if it has one. `is_default` means that nobody chose it."""

    get: Callable[..., Any]
    client: Any = None
    is_default: bool = False

    @classmethod
    def of(cls, scheduler: Any = None) -> Self:
        """`scheduler` if given, else the current Client or Dask's configured scheduler, else threads."""
        if isinstance(scheduler, cls):
            return scheduler
        if scheduler is None and dask.config.get("scheduler", None) is None:
            return cls(dask.threaded.get, is_default=True)
        try:
            get = dask.base.get_scheduler(scheduler=scheduler)
        except (ValueError, RuntimeError) as error:
            raise DistridgeError(
                f"scheduler must be a distributed Client, 'threads', 'processes' or 'synchronous', "
                f"got {scheduler!r}: {error}"
            ) from error
        client = getattr(get, "__self__", None)
        return cls(get, client if hasattr(client, "scheduler_info") else None)

    @property
    def in_process(self) -> bool:
        return self.get in (dask.threaded.get, dask.local.get_sync)

    def workers(self) -> list[dict[str, Any]]:
        """What the cluster knows of each of its workers now."""
        return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    def threads(self) -> int:
        """How many tasks can run at once now."""
        if self.client is not None:
            with deferred_interrupt():
                return sum(self.client.nthreads().values())
        if self.get is dask.local.get_sync:
            return 1
        return dask.config.get("num_workers", None) or dask.system.CPU_COUNT

    def finished(self, futures: Iterable[Any]) -> Iterator[Any]:
        """A Client's futures as they end. Says so when there is no worker, as they would wait forever."""
        from distributed import as_completed

        queue = as_completed(futures, loop=self.client.loop)
        census = Census(self)
        while not queue.is_empty():
            allow_interrupt()
            with queue.thread_condition:
                queue.thread_condition.wait_for(queue.has_ready, timeout=0.1)
            yield from queue.next_batch(block=False)
            census.update()


class Census:
    """Counts a cluster's threads at most once a second, and says so when there are none for long."""

    def __init__(self, scheduler: Scheduler, threads: int = 0) -> None:
        self._scheduler, self.threads = scheduler, threads
        self._counted_at = self._idle_since = time.monotonic()
        self._patience = IDLE_WARNING_SECONDS

    def update(self) -> None:
        if (now := time.monotonic()) - self._counted_at > 1:
            self.threads, self._counted_at = self._scheduler.threads(), now
            if self.threads:
                self._idle_since = now
            elif now - self._idle_since > self._patience:
                logger.warning("The Dask cluster has no workers. Waiting for one; Ctrl-C stops.")
                self._patience *= 4
