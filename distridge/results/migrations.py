"""From older states to newer ones. The parts of formats 1 and 2 have the version 0."""

from typing import Any

import numpy as np

from distridge.numerics.state import State, migration

SETTINGS = ("dim", "degree", "gradient_weight", "smoothing", "refined")


def _first(kind: str, **values: Any) -> State:
    return values | {"kind": kind, "version": 1}


def _renamed(old: str, new: str) -> None:
    migration(old, 0)(lambda state: state | _first(new))


for _kind in ("basis", "fading", "subspace"):
    _renamed(_kind, _kind)
_renamed("region", "clamp_region")


@migration("polynomial", 0)
def _polynomial(state: State) -> State:
    polynomial = {"fading": None, "runs": None} | state | _first("polynomial")
    return _first("rescaled", inner=polynomial, origin=state["origin"], mean=0.0, deviation=1.0)


@migration("process", 0)
def _process(state: State) -> State:
    """Its points and gradients were in t = (y − origin) · scale, where Matérn's distance was ‖t − t′‖."""
    scale, points = state["scale"], state["points"]
    process = _first(
        "gaussian_process",
        kernels=[_first("radial_kernel", metric=np.diag(scale**2 / 5), matern=1.0, gaussian=0.0)],
        constant=0.0,
        points=points / scale,
        sloped=(len(state["weights"]) - len(points)) // len(scale),
        directions=np.diag(1 / scale),
        noise=state["noise"],
        weights=state["weights"],
        scale=1.0,
        consulted=len(points),
    )
    return state | _first("rescaled", inner=process)


@migration("held_out", 0)
def _held_out(state: State) -> State:
    rmse = float(np.average((state["actual"] - state["predicted"]) ** 2, weights=state["weight"]) ** 0.5)
    return state | _first(
        "held_out", rmse=rmse, run_weight=float(state["weight"].mean()), caution=1.0, gaps=[], remoteness=None
    )


def _settings(state: State) -> dict[str, Any]:
    return {name: state[name] for name in SETTINGS if name in state}


@migration("candidate", 0)
def _candidate(state: State) -> State:
    return state | _first("candidate", settings=_settings(state))


@migration("report", 0)
def _report(state: State) -> State:
    return state | _first("report", settings=_settings(state), members=[], rows_set_aside=[], gradients_set_aside=[])


@migration("model", 0)
def _model(state: State) -> State:
    count = len(state["inputs"])
    # Only undeclared inputs' moments were known, by which they had been standardised.
    unknown = {"mean": np.zeros(count), "deviation": np.ones(count), "sample": np.empty((0, count))}
    extent = state["coverage"] | _first(
        "extent", **unknown, sample_weight=np.empty(0), rows=state["report"]["rows_used"]
    )
    predictor = _first("projected", inner=state["profile"], directions=state["directions"])
    return state | _first("model", predictor=predictor, extent=extent, ridge=None)
