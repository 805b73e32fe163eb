"""Dask preloads this in the workers of a cluster that distridge starts on this machine."""

import logging
import multiprocessing
import signal
import threading
from typing import Any

from distridge.engine.allocator import reuse_freed_memory


def dask_setup(worker: Any) -> None:
    """A terminal sends Ctrl-C to the workers too. They must stay until the driver has stopped their runs in order."""
    if multiprocessing.parent_process() and threading.current_thread() is threading.main_thread():
        reuse_freed_memory()
        # A handler, as the simulators would inherit SIG_IGN.
        signal.signal(signal.SIGINT, lambda *_: None)
        # A closing worker cuts off its own heartbeat, and would print that as an error with a traceback.
        logging.getLogger("distributed.worker").addFilter(
            lambda record: record.funcName != "heartbeat" or worker.status.name not in ("closing", "closed")
        )
