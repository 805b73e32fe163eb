"""What comes before and after a campaign's runs: its arguments are checked, and its simulator is adopted."""

import contextlib
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distridge.campaign.changes import STEP, VERSION, Identity, adopt, remember
from distridge.campaign.execution import Campaign
from distridge.campaign.expectations import Expectations
from distridge.campaign.file_watch import Tracking
from distridge.campaign.report import MISFITS
from distridge.campaign.session import Job, check_identity
from distridge.campaign.steps import DEFAULT_STEPS, Steps
from distridge.data.campaign_store import CampaignStore
from distridge.data.location import Location, origin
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


@dataclass(repr=False)
class Setup:
    """The arguments of `evaluate`, which are checked before any store is touched."""

    simulator: Callable[..., Any] | Simulator
    gradient: bool | str | None
    step: float | Mapping[str, float] | None
    outputs: str | Iterable[str] | Mapping[str, Any] | None
    vectorized: bool
    timeout: float | None
    retries: int
    retry_failed: bool
    give_up_after: int | None
    on_change: str
    version: str | float | None
    untracked: PathLike | Iterable[PathLike]
    threads: int | None
    isolate: bool
    scheduler: Any

    def __post_init__(self) -> None:
        if os.name != "posix":
            raise DistridgeError("Campaigns need Linux or macOS. On Windows, use WSL.")
        model = self.model = self.simulator if isinstance(self.simulator, Simulator) else Function(self.simulator)
        self.method = _difference_method(self.gradient, self.step)
        if self.timeout is not None and not check_number("timeout", self.timeout) > 0:
            raise DistridgeError(f"timeout must be above 0 seconds, or None for no limit, got {self.timeout!r}.")
        check_count("retries", self.retries, least=0)
        check_choice("on_change", self.on_change, ("error", "keep", "rerun"))
        self.trial = 0 if self.give_up_after is None else check_count("give_up_after", self.give_up_after)
        self.cores = model.threads if self.threads is None else check_count("threads", self.threads)
        self.expected = Expectations.of(self.outputs, model.outputs)
        if not isinstance(self.version, str | int | float | None):
            raise DistridgeError(f"version must be a string or a number, got {self.version!r}.")
        self.patterns = _patterns(self.untracked)
        engine = self.engine = Scheduler.of(self.scheduler)
        if not self.isolate and (
            self.timeout or self.threads or not isinstance(model, Function) or not (engine.client or engine.in_process)
        ):
            raise DistridgeError(
                "isolate=False is for a Python function on threads or a Client, with no timeout= or threads=: "
                "those need a child process."
            )

    @contextlib.contextmanager
    def campaign(self, store: CampaignStore, location: Location) -> Iterator[Campaign]:
        """However the block ends, what its runs have saved is then moved into the arrays."""
        ledger, model, engine, expected, method = store.ledger, self.model, self.engine, self.expected, self.method
        request = Request.of(ledger.inputs, expected.named, bool(self.gradient) and not method, bool(self.vectorized))
        model.check(request)
        workspace = model.workspace(_default_workspace(location))
        steps = Steps.of(ledger, method, self.step, model.input_formats(request)) if method else None
        fingerprint = Fingerprint(model.identity())
        packed = Parcel.of(model, fingerprint) if self.isolate or engine.client else model
        if engine.client:
            hasty = replace(store.for_workers(), patience=REACH_SECONDS)
            with explained(engine.client):
                check_workers(engine.client, partial(check_identity, hasty, origin(ledger.stamp["id"])))
        identity = self._identity(fingerprint, request, steps)
        observed = adopt(store, identity, expected.named, self.on_change)
        descriptions = None if ledger.state.successor else ledger.state.described
        expected.record(store)
        store.update_running(differences=bool(method))
        are_kept = self.on_change != "rerun" and ledger.state.mixed
        if self.gradient and are_kept and (ledger.stored & ~ledger.stored_grad).any():
            logger.warning("The rows that were kept get no gradient. on_change='rerun' would run them again.")
        job = Job(
            token=uuid.uuid4().hex,
            store_identity=origin(ledger.stamp["id"]),
            epoch=store.epoch,
            tracking=replace(identity.tracking, known=observed.files),
            x=replace(ledger.arrays["x"], objects=store.for_workers()),
            simulator=packed,
            request=expected.request(request, ledger),
            stencil=None,
            isolate=self.isolate,
            threads=self.cores,
            timeout=self.timeout,
            retries=self.retries,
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
            yield stack.enter_context(Campaign(store, job, engine, steps, observed.resolution, self.retry_failed))
        expected.check(store, descriptions)
        if ledger.misfits:
            logger.warning("Row %d: %s %s", ledger.misfits[-1].rows[0], ledger.misfits[-1].reason, MISFITS)

    def _identity(self, fingerprint: Fingerprint, request: Request, steps: Steps | None) -> Identity:
        settings: dict[str, Any] = {
            VERSION: self.version,
            "gradient=True": request.gradient,
            "its kind": type(self.model).__name__,
        }
        settings |= {STEP: (steps.method, steps.given.tolist())} if steps else {}
        return Identity(
            digests=fingerprint.digests | {name: [hashed(str(value))] for name, value in settings.items()},
            sources=fingerprint.sources,
            homes=[self.model.home or fingerprint.home, os.getcwd()],
            tracking=Tracking(self.model.live_files(), self.patterns),
        )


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
