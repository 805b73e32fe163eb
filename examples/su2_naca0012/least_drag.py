"""The least drag of the NACA0012 with its lift held, by `distridge.optimize` and by SciPy's SLSQP.

Both start from the plain airfoil, see the same adjoint gradients, and make one run at a time. Run it again to resume.
"""

import argparse
import contextlib
import tomllib
from pathlib import Path

import numpy as np
from read_su2 import read_with_lift
from scipy import optimize

import distridge as dr

BUMPS, HEIGHT = 18, 0.01
INPUTS = {f"x{number}": dr.Uniform(-HEIGHT, HEIGHT) for number in range(1, BUMPS + 1)}
# SLSQP nears a constraint from outside, so both may miss the lift by this share.
LIFT_TOLERANCE = 1e-3
RUN = {"gradient": True, "timeout": 900, "scheduler": "synchronous"}


def simulator(folder: Path) -> dr.Command:
    """That of the study, with the adjoint of lift after that of drag."""
    settings = tomllib.loads((folder / "study.toml").read_text())["simulator"]
    lift = (
        (folder / "naca0012.cfg.in").read_text().replace("= DRAG", "= LIFT").replace("drag_gradient", "lift_gradient")
    )
    (folder / "lift.cfg.in").write_text(lift + "CONV_FILENAME= lift_history\n")
    steps = [*settings["command"], ["SU2_CFD_AD", "lift.cfg"], ["SU2_DOT_AD", "lift.cfg"]]
    templates = [folder / "naca0012.cfg.in", folder / "lift.cfg.in"]
    return dr.Command(steps, templates=templates, files=folder / "mesh.su2", env=settings["env"], result=read_with_lift)


def run_at(store: Path, su2: dr.Command, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lift and drag, and their gradients. A design that the store has is not run again."""
    if not store.exists():
        dr.Samples(x[None], np.full((1, 2), np.nan), inputs=INPUTS, outputs=["Lift", "Drag"]).to_zarr(store)
    elif not (np.asarray(dr.open_zarr(store).x) == x).all(axis=1).any():
        dr.extend(store, x=x[None])
    dr.evaluate(store, su2, **RUN)
    runs = dr.open_zarr(store)
    row = (np.asarray(runs.x) == x).all(axis=1).argmax()
    return np.asarray(runs.f)[row], np.asarray(runs.grad)[row]


def slsqp(store: Path, su2: dr.Command, budget: int) -> None:
    """On inputs in [−1, 1], and on outputs over those of the plain airfoil."""
    plain, seen = run_at(store, su2, np.zeros(BUMPS))[0], {}

    def scaled(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if t.tobytes() not in seen:
            if len(seen) == budget:
                raise StopIteration
            values, gradients = run_at(store, su2, HEIGHT * t)
            seen[t.tobytes()] = values / plain, HEIGHT * gradients / plain[:, None]
        return seen[t.tobytes()]

    held = {"type": "ineq", "fun": lambda t: scaled(t)[0][0] - 1, "jac": lambda t: scaled(t)[1][0]}
    with contextlib.suppress(StopIteration):
        optimize.minimize(
            lambda t: scaled(t)[0][1],
            np.zeros(BUMPS),
            jac=lambda t: scaled(t)[1][1],
            method="SLSQP",
            bounds=[(-1, 1)] * BUMPS,
            constraints=held,
        )


def least_so_far(store: Path, least_lift: float) -> np.ndarray:
    lift, drag = np.asarray(dr.open_zarr(store).f).T
    return np.fmin.accumulate(np.where(lift >= least_lift, drag, np.nan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="made by prepare.py")
    parser.add_argument("--budget", type=int, default=25, help="the runs of each method")
    parser.add_argument("--only", choices=["distridge", "SLSQP"])
    arguments = parser.parse_args()
    folder, budget, su2 = arguments.folder, arguments.budget, simulator(arguments.folder)
    stores = {name: folder / f"{name}.zarr" for name in ("distridge", "SLSQP") if arguments.only in (None, name)}
    for name, store in stores.items():
        least_lift = (1 - LIFT_TOLERANCE) * run_at(store, su2, np.zeros(BUMPS))[0][0]
        if name == "SLSQP":
            slsqp(store, su2, budget)
        else:
            print(dr.optimize(store, su2, minimize="Drag", constraints=f"Lift >= {least_lift}", budget=budget, **RUN))
        print(f"{name}, least drag so far:", *(f"{drag:.5f}" for drag in least_so_far(store, least_lift)))


if __name__ == "__main__":
    main()
