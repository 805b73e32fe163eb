"""Ctrl-C at a moment when it can do no harm."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """A first KeyboardInterrupt waits for the end of the block, and a second does not.

    For short calls to a Client: one that is cut off can leave a lock held, or print a traceback from Dask's loop.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if is_main and signal.getsignal(n) is signal.default_int_handler
    ]
    waiting = False

    def hold(*_: object) -> None:
        nonlocal waiting
        if waiting:
            raise KeyboardInterrupt
        waiting = True

    try:
        for number in numbers:
            signal.signal(number, hold)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if waiting:
            raise KeyboardInterrupt from None
