"""Making sure that a cluster's processes run this distridge and see the store.

Workers of any version are sent to `inspect` and `run_checked`, so those two keep their names and arguments.
"""

import asyncio
import concurrent.futures
import contextlib
import operator
import pickle
import pkgutil
import socket
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
from dask.task_spec import Task

import distridge
from distridge.errors import DistridgeError

# A worker that is cut off never answers. Should it come back, its tasks make the same checks.
ANSWER_SECONDS = 45
# How long a worker tries for a store's server that the caller has just reached.
REACH_SECONDS = 5.0
REMEDY = "Install the same version of distridge there, and start it again."


def check_workers(client: Any, check: Callable[[], object] = object) -> None:
    """Raise unless every worker has this version of distridge and passes `check`. One round trip."""
    content = cloudpickle.dumps(check)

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
    return Task(key, operator.call, entry, distridge.__version__, cloudpickle.dumps(function), *args)


@contextlib.contextmanager
def explained(client: Any) -> Iterator[None]:
    """Where work fails because of the cluster or one of its workers, says which and why."""
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        with warnings.catch_warnings():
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
        if type(error).__name__ == "KilledWorker":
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
    except ImportError as error:
        return f"{error}. Install there what the calling process has installed, with the same extras of distridge."
    except Exception as error:
        return f"The store cannot be opened there ({type(error).__name__}). Put it where all workers can read it."
    return None


def run_checked(version: str, content: bytes, *args: Any) -> Any:
    if version != distridge.__version__:
        raise DistridgeError(
            f"A worker on {socket.gethostname()} has distridge {distridge.__version__}, and the calling process "
            f"has {version}. {REMEDY}"
        )
    return pickle.loads(content)(*args)


def _problem(answer: str | Exception | None) -> str | None:
    """None for a worker that has passed, or has just left."""
    if isinstance(answer, OSError):
        return None
    return f"distridge did not import ({answer}). {REMEDY}" if isinstance(answer, Exception) else answer


def same(value: Any) -> Any:
    """What a task runs to put a value on the cluster."""
    return value
