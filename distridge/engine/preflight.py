"""Making sure that a cluster's processes run this distridge and see the store.

Workers of any version are sent to `inspect` and `run_checked`, so those two keep their names and arguments.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import importlib.metadata
import operator
import pickle
import pkgutil
import platform
import socket
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
from dask.task_spec import Task

import distridge
from distridge.engine.interrupts import deferred_interrupt
from distridge.errors import DistridgeError

# A worker that is cut off never answers. Should it come back, its tasks make the same checks.
ANSWER_SECONDS = 45
# How long a worker tries for a store's server that the caller has just reached.
REACH_SECONDS = 5.0
REMEDY = "Install the same version of distridge there, and start it again."
# Those whose objects travel in tasks, or that read the store.
PACKAGES = ("numpy", "scipy", "zarr", "numcodecs", "fsspec", "s3fs", "xarray", "dask", "cloudpickle")


def check_workers(client: Any, check: Callable[[], object] = object) -> None:
    """Raise unless every worker has this version of distridge and passes `check`. One round trip."""
    content = _packed(check)

    async def ask() -> dict[str, Any]:
        answers = client.run(inspect, distridge.__version__, content, on_error="return")
        try:
            return await asyncio.wait_for(answers, ANSWER_SECONDS)
        except TimeoutError:
            return {}

    answers = client.sync(ask)
    problems = {address: problem for address, answer in answers.items() if (problem := _problem(answer))}
    if problems:
        address = min(problems)
        raise DistridgeError(
            f"{len(problems)} of {len(answers)} workers cannot take part. At {address}: {problems[address]}"
        )


def checked_task(key: Any, function: Callable[..., Any], *args: Any) -> Task:
    """A task that fails clearly on a worker of another version, as one may join at any time.

    `function` travels as bytes, which the scheduler passes on unread: it needs no distridge, and a worker that
    cannot load them reports an error where it would otherwise die.
    """
    entry = Task(None, pkgutil.resolve_name, f"{__name__}:{run_checked.__name__}")
    return Task(key, operator.call, entry, distridge.__version__, _packed(function), *args)


@contextlib.contextmanager
def explained(client: Any) -> Iterator[None]:
    """Where work fails because of the cluster or one of its workers, says which and why.

    Ctrl-C is deferred meanwhile, so wait for tasks with `Scheduler.finished`, which lets it through.
    """
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        with deferred_interrupt(), warnings.catch_warnings():
            # Rows or a simulator that live only in this process have to travel in the graph.
            warnings.filterwarnings("ignore", "Sending large graph")
            yield
    except DistridgeError:
        raise
    except (concurrent.futures.CancelledError, ClosedClientError, CommClosedError) as error:
        raise DistridgeError(
            f"The Dask cluster has gone ({type(error).__name__}). What was saved is kept: connect again to resume."
        ) from error
    except Exception as error:
        check_workers(client)
        if isinstance(error, KilledWorker):
            raise DistridgeError(
                "Every worker that took one of the tasks has died, most likely for lack of memory. See the "
                "workers' logs, and give each more memory or fewer threads."
            ) from error
        raise


async def inspect(version: str, content: bytes) -> str | None:
    """What is wrong here. Nothing is raised, as Dask would then log `content`, which can hold a store's keys."""
    try:
        await asyncio.to_thread(run_checked, version, content)
    except DistridgeError as error:
        return str(error)
    except Exception as error:
        return f"The check failed ({type(error).__name__}). {_mismatch(pickle.loads(content)[0])}"
    return None


def run_checked(version: str, content: bytes, *args: Any) -> Any:
    if version != distridge.__version__:
        raise DistridgeError(
            f"A worker on {socket.gethostname()} has distridge {distridge.__version__}, and the calling process "
            f"has {version}. {REMEDY}"
        )
    versions, pickled = pickle.loads(content)
    try:
        function = pickle.loads(pickled)
    except OSError as error:
        raise DistridgeError(
            f"A worker on {socket.gethostname()} cannot open the store ({type(error).__name__}). "
            "Put it where all workers can read it."
        ) from None
    except Exception as error:
        # Another error's text could hold a store's keys.
        cause = error if isinstance(error, ImportError | DistridgeError) else type(error).__name__
        remedy = "Install there what the calling process has installed, with the same extras of distridge."
        raise DistridgeError(
            f"A worker on {socket.gethostname()} cannot load its task ({cause}). {_mismatch(versions) or remedy}"
        ) from None
    try:
        return function(*args)
    except Exception as error:
        if mismatch := _mismatch(versions):
            error.add_note(mismatch)
        raise


def _packed(function: Callable[..., Any]) -> bytes:
    """With this process's versions in front, in a form that any worker can read."""
    return pickle.dumps((_versions(), cloudpickle.dumps(function)))


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _mismatch(callers: dict[str, str]) -> str:
    """How this worker's versions differ from the calling process's, if they do. Most differences do no harm."""
    own = _versions()
    differences = [
        f"{name} {own.get(name, 'missing')} against {version}"
        for name, version in callers.items()
        if own.get(name) != version
    ]
    if not differences:
        return ""
    return f"The worker differs from the calling process: {', '.join(differences)}. Install the same versions in both."


def _problem(answer: str | Exception | None) -> str | None:
    """None for a worker that has passed, or has just left."""
    if isinstance(answer, OSError):
        return None
    return f"distridge did not import ({answer}). {REMEDY}" if isinstance(answer, Exception) else answer


def same(value: Any) -> Any:
    """What a task runs to put a value on the cluster."""
    return value
