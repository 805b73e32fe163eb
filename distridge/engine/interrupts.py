"""Ctrl-C at a moment when it can do no harm."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Hold:
    """A signal handler that holds back the first interrupt."""

    is_waiting = False

    def __call__(self, *_: object) -> None:
        if self.is_waiting:
            raise KeyboardInterrupt
        self.is_waiting = True


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """A first KeyboardInterrupt waits for `allow_interrupt` or the end of the block, and a second does not.

    For calls to a Client: one that is cut off can leave a lock held, or print a traceback from Dask's loop.
    """
    numbers = [number for number, handler in _handlers().items() if handler is signal.default_int_handler]
    hold = _Hold()
    try:
        for number in numbers:
            signal.signal(number, hold)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if hold.is_waiting:
            raise KeyboardInterrupt from None


def allow_interrupt() -> None:
    """Raise the one that is waiting, if any. For long waits within `deferred_interrupt`."""
    if any(isinstance(handler, _Hold) and handler.is_waiting for handler in _handlers().values()):
        raise KeyboardInterrupt


def _handlers() -> dict[int, object]:
    """Only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    return {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
