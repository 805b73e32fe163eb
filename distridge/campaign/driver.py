"""`evaluate`: run what a store's campaign still lacks."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from distridge.campaign.report import Status, status_of
from distridge.campaign.setup import Setup
from distridge.data.campaign_store import writing
from distridge.data.location import Location
from distridge.simulators.base import Simulator
from distridge.simulators.command import PathLike

logger = logging.getLogger("distridge")


def evaluate(
    path: Any,
    simulator: Callable[..., Any] | Simulator,
    *,
    gradient: bool | str | None = None,
    step: float | Mapping[str, float] | None = None,
    outputs: str | Iterable[str] | Mapping[str, Any] | None = None,
    vectorized: bool = False,
    timeout: float | None = None,
    retries: int = 1,
    retry_failed: bool = False,
    give_up_after: int | None = 10,
    on_change: str = "error",
    version: str | float | None = None,
    untracked: PathLike | Iterable[PathLike] = (),
    threads: int | None = None,
    isolate: bool = True,
    scheduler: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Status:
    """Run the rows of a store that have no result yet. Each is saved as it ends, so calling again resumes.

    Args:
        path: a store made by `sample` or `Samples.to_zarr`.
        simulator: a `Command`, a `UMBridge`, or a function of one row (m,) in physical units that returns a
            number, an array or a mapping of outputs. Each of those may be a curve or a field, or NaN or None where it
            is undefined. A function whose parameters are the inputs' names gets them by name.
        gradient: True if the simulator returns the pair (f, grad); "forward" or "central" for finite differences.
        step: of the differences, in normalised inputs: one number, or a mapping of input names to numbers.
            The default suits the digits of the first results.
        outputs: names for the outputs of an array, or those of a mapping to keep. A mapping of names to `Output`s
            gives units and coordinates instead, and keeps all.
        vectorized: the function takes many rows (n, m), and returns a result for each.
        timeout: the seconds that one call of the simulator may take.
        retries: how many more times a failing run is tried before its row counts as failed.
        retry_failed: also run the rows that failed in earlier calls, or that lack an output. What they have stays.
        give_up_after: raise if the simulator fails on this many first rows of the call, and succeeds on none.
        on_change: what to do with the results of a different simulator: "error", "keep" them or "rerun" them.
            "rerun" replaces those of the same simulator too, unless it resumes a rerun. A copy of them is kept.
        version: a label to change when the simulator changes in a way that cannot be seen, as inside a server.
        untracked: files, folders or patterns that the simulator reads, and whose changes do not count.
        threads: the cores that one run uses. The default is the Command's own, or 1.
        isolate: False calls the function inside the worker, where a crash or a hang is not contained.
        scheduler: a Dask Client, "threads" or "synchronous". The default is the current Client, else threads.
        storage_options: for fsspec. They are sent to the workers, and never saved or printed.

    Returns:
        The status of the whole store, with the counts `done`, `failed` and `pending`.

    Example:
        >>> dr.sample("runs.zarr", {"a": dr.Uniform(0, 1), "b": dr.Normal()}, 4)
        >>> dr.evaluate("runs.zarr", lambda a, b: {"drag": a + b**2}).done
        4
    """
    setup = Setup(
        simulator,
        gradient=gradient,
        step=step,
        outputs=outputs,
        vectorized=vectorized,
        timeout=timeout,
        retries=retries,
        retry_failed=retry_failed,
        give_up_after=give_up_after,
        on_change=on_change,
        version=version,
        untracked=untracked,
        threads=threads,
        isolate=isolate,
        scheduler=scheduler,
    )
    location = Location.of(path, storage_options)
    with writing(location) as store:
        with setup.campaign(store, location) as campaign:
            campaign.run(setup.trial)
        report = status_of(store.ledger)
    if report.failed and not report.done:
        failure = report.failures[0]
        logger.warning("No run succeeded. Row %d: %s\n%s", failure.row, failure.reason, failure.log)
    return report
