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

from distridge.campaign.changes import STEP, VERSION, Identity, adopt, remember
from distridge.campaign.expectations import Expectations
from distridge.campaign.file_watch import Tracking
from distridge.campaign.report import MISFITS, Status, status_of
from distridge.campaign.steps import DEFAULT_STEPS, Steps
from distridge.data.campaign_store import CampaignStore, writing
from distridge.data.location import Location
from distridge.engine.preflight import REACH_SECONDS, check_workers, explained
from distridge.engine.scheduler import Scheduler
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.simulators.base import Function, Request, Simulator
from distridge.simulators.command import PathLike
from distridge.simulators.contents import hashed
from distridge.simulators.fingerprint import Fingerprint
from distridge.simulators.noise import reseeded
from distridge.simulators.parcel import Parcel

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
    """
    if os.name != "posix":
        raise DistridgeError("Campaigns need Linux or macOS. On Windows, use WSL.")
    from distridge.campaign.execution import run_campaign
    from distridge.campaign.session import Job, check_identity

    model = simulator if isinstance(simulator, Simulator) else Function(simulator)
    method = _difference_method(gradient, step)
    if timeout is not None and not check_number("timeout", timeout) > 0:
        raise DistridgeError(f"timeout must be above 0 seconds, or None for no limit, got {timeout!r}.")
    check_count("retries", retries, least=0)
    check_choice("on_change", on_change, ("error", "keep", "rerun"))
    trial = 0 if give_up_after is None else check_count("give_up_after", give_up_after)
    cores = model.threads if threads is None else check_count("threads", threads)
    expected = Expectations.of(outputs, model.outputs)
    if not isinstance(version, str | int | float | None):
        raise DistridgeError(f"version must be a string or a number, got {version!r}.")
    patterns = _patterns(untracked)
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
        request = Request.of(ledger.inputs, expected.named, bool(gradient) and not method, bool(vectorized))
        model.check(request)
        workspace = model.workspace(_default_workspace(location))
        steps = Steps.of(ledger, method, step, model.input_formats(request)) if method else None
        fingerprint = Fingerprint(model.identity())
        packed = Parcel.of(model, fingerprint) if isolate or engine.client else model
        if engine.client:
            hasty = replace(store.for_workers(), patience=REACH_SECONDS)
            with explained(engine.client):
                check_workers(engine.client, partial(check_identity, hasty, ledger.stamp["id"]))
        settings: dict[str, Any] = {
            VERSION: version,
            "gradient=True": request.gradient,
            "its kind": type(model).__name__,
        }
        settings |= {STEP: (method, steps.given.tolist())} if steps else {}
        identity = Identity(
            digests=fingerprint.digests | {name: [hashed(str(value))] for name, value in settings.items()},
            sources=fingerprint.sources,
            homes=[model.home or fingerprint.home, os.getcwd()],
            tracking=Tracking(model.live_files(), patterns),
        )
        observed = adopt(store, identity, expected.named, on_change)
        descriptions = None if ledger.state.successor else ledger.state.described
        expected.record(store)
        store.update_running(differences=bool(method))
        if gradient and on_change != "rerun" and ledger.state.mixed and (ledger.stored & ~ledger.stored_grad).any():
            logger.warning("The rows that were kept get no gradient. on_change='rerun' would run them again.")
        job = Job(
            token=uuid.uuid4().hex,
            store_identity=ledger.stamp["id"],
            epoch=store.epoch,
            tracking=replace(identity.tracking, known=observed.files),
            x=replace(ledger.arrays["x"], objects=store.for_workers()),
            simulator=packed,
            request=expected.request(request, ledger),
            stencil=None,
            isolate=isolate,
            threads=cores,
            timeout=timeout,
            retries=retries,
            workspace=workspace,
            keeps_successes=model.keeps_successes,
            normalized=ledger.inputs if ledger.stamp["grad_units"] == "normalized" else None,
            shapes=expected.shapes,
        )
        with contextlib.ExitStack() as stack:
            if packed is model:
                # It runs in this process. What it does to its own variables is no change, and a program that seeds
                # its generators and resumes must not repeat its draws.
                stack.callback(_remember_state, store, model)
                stack.enter_context(reseeded(fingerprint.generators if ledger.stored.any() else ()))
            run_campaign(store, job, engine, steps, observed.resolution, trial, retry_failed)
        expected.check(store, descriptions)
        report = status_of(ledger)
        if ledger.misfits:
            logger.warning("Row %d: %s %s", ledger.misfits[-1].rows[0], ledger.misfits[-1].reason, MISFITS)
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


def _patterns(untracked: Any) -> list[str]:
    given = list(untracked) if isinstance(untracked, Iterable) and not isinstance(untracked, str) else [untracked]
    if not all(isinstance(pattern, str | os.PathLike) for pattern in given):
        raise DistridgeError(f"untracked must be paths or patterns such as '*.log', got {untracked!r}.")
    # Only * and ? are wild, so brackets in a folder's name stay as they are.
    return [os.path.abspath(os.path.expanduser(pattern)).replace("[", "[[]") for pattern in given]


def _remember_state(store: CampaignStore, simulator: Simulator) -> None:
    # An error of the store's would hide the one that stopped the campaign.
    with contextlib.suppress(DistridgeError):
        remember(store, Fingerprint(simulator.identity()).digests)


def _default_workspace(location: Location) -> Path:
    """Beside a local store, and otherwise in the current folder."""
    store = Path(location.address) if location.is_local else Path.cwd() / Path(str(location)).name
    return store.with_name(f"{store.name}.work")
