"""A simulator packed for the journey to a child process on any worker."""

import contextlib
import os
import pickle
import sys
import threading
from dataclasses import dataclass
from typing import Self

import cloudpickle

from distridge.errors import DistridgeError
from distridge.simulators.base import Simulator
from distridge.simulators.fingerprint import Fingerprint, changes

_registry = threading.Lock()


@dataclass(frozen=True)
class Parcel:
    """The user's own modules travel `by_value`, as they are in the driver's memory, so workers need not see their
    files. Those that cannot be pickled are imported `by_name`, and must then match the driver's `digests`.
    """

    by_value: bytes | None
    by_name: bytes | None
    digests: dict[str, list[str]]
    search_path: list[str]
    directory: str

    @classmethod
    def of(cls, simulator: Simulator, fingerprint: Fingerprint) -> Self:
        by_value = by_name = None
        with _registry, contextlib.ExitStack() as registered, contextlib.suppress(Exception):
            for name in fingerprint.modules - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            by_value = cloudpickle.dumps(simulator)
        try:
            if fingerprint.modules or not by_value:
                by_name = cloudpickle.dumps(simulator)
        except Exception as error:
            raise DistridgeError(
                f"The simulator cannot be sent to another process ({type(error).__name__}: {error}). Create what "
                "cannot be pickled inside the function, or pass isolate=False to run it in this process."
            ) from error
        return cls(by_value, by_name, fingerprint.digests, [os.path.abspath(p) for p in sys.path], os.getcwd())

    def load(self) -> Simulator:
        try:
            if self.by_value:
                return pickle.loads(self.by_value)
        except Exception:
            if not self.by_name:
                raise
        simulator = pickle.loads(self.by_name or b"")
        if changed := changes(self.digests, Fingerprint(simulator.identity()).digests):
            raise DistridgeError(
                f"Imported here, the simulator differs from the one given to evaluate in: {', '.join(changed)}. "
                "Restart Python if its module was edited, and pass settings as arguments, not by changing the module."
            )
        return simulator
