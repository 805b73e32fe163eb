"""What SU2 leaves in a run's directory, as the pair (outputs, gradients)."""

import re
from pathlib import Path

import numpy as np


def read(directory: Path) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    flow = converged(directory, "flow_history.csv", "flow", "rms[Rho]")
    converged(directory, "history.csv", "adjoint", "rms[A_Rho]")
    return {"Lift": flow["CL"], "Drag": flow["CD"]}, {"Drag": np.loadtxt(directory / "drag_gradient", skiprows=1)}


def read_with_lift(directory: Path) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """For a run that has solved the adjoint of lift too."""
    outputs, gradients = read(directory)
    converged(directory, "lift_history.csv", "adjoint of lift", "rms[A_Rho]")
    return outputs, gradients | {"Lift": np.loadtxt(directory / "lift_gradient", skiprows=1)}


def converged(directory: Path, history: str, name: str, residual: str) -> dict[str, float]:
    """The last iteration. SU2 also exits with success when it runs out of them."""
    target = float(re.findall(r"^CONV_RESIDUAL_MINVAL *= *(\S+)", (directory / "naca0012.cfg").read_text(), re.M)[0])
    last = last_iteration(directory / history)
    if not last[residual] <= target:
        raise RuntimeError(f"The {name} did not converge: its log residual is {last[residual]:.1f}, above {target:g}.")
    return last


def last_iteration(history: Path) -> dict[str, float]:
    header, *_, last = history.read_text().splitlines()
    return {name.strip(' "'): float(value) for name, value in zip(header.split(","), last.split(","), strict=True)}
