"""`evaluate`: run what a store's campaign still lacks."""

import contextlib
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distridge.campaign.report import Status, status_of
from distridge.data.campaign_store import CampaignStore, writing
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.location import Location
from distridge.engine.preflight import REACH_SECONDS, check_workers, explained
from distridge.engine.scheduler import Scheduler
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.numerics.arrays import Array
from distridge.numerics.space import check_names
from distridge.simulators.base import Function, Request, Simulator
from distridge.simulators.differences import DEFAULT_STEPS, Stencil
from distridge.simulators.fingerprint import Fingerprint, changes
from distridge.simulators.parcel import Parcel

logger = logging.getLogger("distridge")


def evaluate(
    path: Any,
    simulator: Callable[[Array], Any] | Simulator,
    *,
    gradient: bool | str | None = None,
    step: float | Mapping[str, float] | None = None,
    outputs: str | Iterable[str] | None = None,
    vectorized: bool = False,
    timeout: float | None = None,
    retries: int = 1,
    retry_failed: bool = False,
    give_up_after: int | None = 10,
    on_change: str = "error",
    threads: int | None = None,
    isolate: bool = True,
    scheduler: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Status:
    """Run the rows of a store that have no result yet. Each is saved as it ends, so calling again resumes.

    Args:
        path: a store made by `sample` or `Samples.to_zarr`.
        simulator: a `Command`, a `UMBridge`, or a function of one row (m,) in physical units that returns a
            number, an array or a mapping of outputs.
        gradient: True if the simulator returns the pair (f, grad); "forward" or "central" for finite differences.
        step: of the differences, in normalised inputs: one number, or a mapping of input names to numbers.
        outputs: names for the outputs of an array, or those of a mapping to keep.
        vectorized: the function takes many rows (n, m), and returns a result for each.
        timeout: the seconds that one call of the simulator may take.
        retries: how many more times a failing run is tried before its row counts as failed.
        retry_failed: also run the rows that failed in earlier calls.
        give_up_after: raise if the simulator fails on this many first rows of the call, and succeeds on none.
        on_change: what to do with the results of a different simulator: "error", "keep" them or "rerun" them.
        threads: the cores that one run uses. The default is the Command's own, or 1.
        isolate: False calls the function inside the worker, where a crash or a hang is not contained.
        scheduler: a Dask Client, "threads" or "synchronous". The default is the current Client, else threads.
        storage_options: for fsspec. They are sent to the workers, and never saved or printed.

    Returns:
        The status of the whole store, with the counts `done`, `failed` and `pending`.
    """
    if os.name != "posix":
        raise DistridgeError("Campaigns need Linux or macOS. On Windows, use WSL.")
    from distridge.campaign.dispatch import Dispatcher
    from distridge.campaign.session import Job, check_identity

    model = simulator if isinstance(simulator, Simulator) else Function(simulator)
    method = _difference_method(gradient, step)
    if timeout is not None and not check_number("timeout", timeout) > 0:
        raise DistridgeError(f"timeout must be above 0 seconds, or None for no limit, got {timeout!r}.")
    check_count("retries", retries, least=0)
    check_choice("on_change", on_change, ("error", "keep", "rerun"))
    trial = 0 if give_up_after is None else check_count("give_up_after", give_up_after)
    cores = model.threads if threads is None else check_count("threads", threads)
    names = outputs if outputs is not None else model.outputs
    named = None if names is None else check_names("outputs", [names] if isinstance(names, str) else names)
    engine = Scheduler.of(scheduler)
    if not isolate and (
        timeout or threads or not isinstance(model, Function) or not (engine.client or engine.in_process)
    ):
        raise DistridgeError(
            "isolate=False is for a Python function on threads or a Client, with no timeout= or threads=: "
            "those need a child process."
        )

    location = Location.of(path, storage_options)
    with writing(location) as store:
        ledger = store.ledger
        request = Request(ledger.inputs.names, named, bool(gradient) and not method, bool(vectorized))
        model.check(request)
        workspace = model.workspace(_default_workspace(location))
        stencil = _stencil(ledger, method, step) if method else None
        fingerprint = Fingerprint(model.identity())
        packed = Parcel.of(model, fingerprint) if isolate or engine.client else model
        if engine.client:
            hasty = replace(store.for_workers(), patience=REACH_SECONDS)
            with explained(engine.client):
                check_workers(engine.client, partial(check_identity, hasty, ledger.stamp["id"]))
        _adopt(store, fingerprint, request, on_change)
        store.update(differences=bool(method))
        untried, failed = _unfinished_rows(ledger)
        # With no result at all, the failures were probably not the rows' own. Untried rows come first, so that a
        # campaign that stopped early gets further next time.
        rows = np.concatenate([untried, failed]) if retry_failed or not ledger.stored.any() else untried
        if trial >= len(untried if ledger.stored.any() else rows):
            trial = 0
        if gradient and ledger.state.mixed and (ledger.stored & ~ledger.stored_grad).any():
            logger.warning("The rows that were kept get no gradient. on_change='rerun' would run them again.")
        job = Job(
            token=uuid.uuid4().hex,
            store_identity=ledger.stamp["id"],
            x=replace(ledger.arrays["x"], objects=store.for_workers()),
            simulator=packed,
            request=replace(request, outputs=_expected_outputs(ledger, named)),
            stencil=stencil,
            isolate=isolate,
            threads=cores,
            timeout=timeout,
            retries=retries,
            workspace=workspace,
            keeps_successes=model.keeps_successes,
            normalized=ledger.inputs if ledger.stamp["grad_units"] == "normalized" else None,
        )
        try:
            if len(rows):
                Dispatcher(store, job, rows, _saved_points(ledger) if method else [], trial).run(engine)
        except BaseException:
            # What stopped the campaign may stop this too, and the journal is safe either way.
            with contextlib.suppress(DistridgeError):
                store.compact()
            raise
        store.compact()
        report = status_of(ledger)
    if report.failed and not report.done:
        failure = report.failures[0]
        logger.warning("No run succeeded. Row %d: %s\n%s", failure.row, failure.reason, failure.log)
    return report


def _difference_method(gradient: Any, step: Any) -> str | None:
    if not (gradient is None or isinstance(gradient, bool | np.bool_) or str(gradient) in DEFAULT_STEPS):
        raise DistridgeError(f"gradient must be None, True, 'forward' or 'central', got {gradient!r}.")
    method = gradient if isinstance(gradient, str) else None
    if step is not None and not method:
        raise DistridgeError("step is for finite differences. Pass gradient='forward' or 'central' with it.")
    return method


def _stencil(ledger: Ledger, method: str, step: float | Mapping[str, float] | None) -> Stencil:
    space = ledger.inputs
    given = step if isinstance(step, Mapping) else {} if step is None else dict.fromkeys(space.names, step)
    if unknown := [name for name in given if name not in space.names]:
        raise DistridgeError(f"step names {unknown}, but the inputs are {list(space.names)}.")
    steps = np.array([check_number("step", given.get(name, DEFAULT_STEPS[method])) for name in space.names])
    if not ((steps > 0) & (steps <= 0.5)).all():
        raise DistridgeError(
            f"step must be above 0 and at most 0.5, got {step!r}. It is in normalised inputs, where a bounded "
            "input runs from -1 to 1."
        )
    if not space.declared.all():
        # From the first chunk, so that the steps stay the same when rows are added.
        x = ledger.column("x", np.arange(ledger.span(0).stop))
        space = space.standardised(
            x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), abs(x[0]) + (x[0] == 0))
        )
    return Stencil(method == "central", steps * space.spread, space.low, space.high, space.logarithmic)


def _adopt(store: CampaignStore, fingerprint: Fingerprint, request: Request, on_change: str) -> None:
    """Record the simulator in the store, and deal with the results of another."""
    ledger, state = store.ledger, store.ledger.state
    digests = fingerprint.digests | ({"gradient=True": ["yes"]} if request.gradient else {})
    changed = changes(state.simulator or {}, digests)
    results = int(ledger.stored.sum())
    other_outputs = results and request.outputs not in (None, ledger.outputs)
    # Results that came with the store are of an unknown simulator: kept, unless asked otherwise.
    if results and changed and state.simulator is not None and on_change == "error":
        raise DistridgeError(
            f"The {results:,} results in {store.objects.name} came from a different simulator. What changed: "
            f"{', '.join(changed[:8])}{', …' * (len(changed) > 8)}. Pass on_change='keep' if the two agree, or "
            "on_change='rerun' to replace the old results (--on-change on the command line)."
        )
    if other_outputs and on_change != "rerun":
        raise DistridgeError(
            f"{store.objects.name} holds the outputs {list(ledger.outputs)}, got {list(request.outputs or ())}. "
            "Use those names, or pass on_change='rerun' to replace the old results."
        )
    if changed or other_outputs or (on_change == "rerun" and state.mixed):
        store.new_epoch(keep_results=on_change != "rerun", simulator=digests)
    store.update(simulator=digests)


def _expected_outputs(ledger: Ledger, named: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if ledger.stored.any():
        return ledger.outputs
    return named or tuple(ledger.state.declared_outputs or ()) or None


def _unfinished_rows(ledger: Ledger) -> tuple[Array, Array]:
    """Those that were never tried, and those that failed."""
    failed = ledger.failed()
    return np.flatnonzero(~ledger.done() & ~failed), np.flatnonzero(failed)


def _default_workspace(location: Location) -> Path:
    """Beside a local store, and otherwise in the current folder."""
    store = Path(location.address) if location.is_local else Path.cwd() / Path(str(location)).name
    return store.with_name(f"{store.name}.work")


def _saved_points(ledger: Ledger) -> list[Record]:
    """Stencil points that are paid for. The value of a row that lacks only its gradient is one."""
    rows = np.flatnonzero(ledger.stored & ~ledger.done())
    points = ledger.unfinished("point")
    for part in np.array_split(rows, len(rows) // 1000 + 1) if len(rows) else ():
        values, seconds = ledger.column("f", part).reshape(len(part), -1), ledger.column("seconds", part)
        points.append(Record("point", part, np.nan_to_num(seconds), ledger.outputs, values, at=np.zeros(len(part))))
    return points
