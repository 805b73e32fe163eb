"""What SU2 leaves in a run's directory, as the pair (outputs, gradients)."""

import re
from pathlib import Path

import numpy as np


def read(directory: Path) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    target = float(re.findall(r"^CONV_RESIDUAL_MINVAL *= *(\S+)", (directory / "naca0012.cfg").read_text(), re.M)[0])
    flow = last_iteration(directory / "flow_history.csv")
    adjoint = last_iteration(directory / "history.csv")
    # SU2 also exits with success when it runs out of iterations.
    for name, residual in {"flow": flow["rms[Rho]"], "adjoint": adjoint["rms[A_Rho]"]}.items():
        if not residual <= target:
            raise RuntimeError(f"The {name} did not converge: its log residual is {residual:.1f}, above {target:g}.")
    gradient = np.loadtxt(directory / "drag_gradient", skiprows=1)
    return {"Lift": flow["CL"], "Drag": flow["CD"]}, {"Drag": gradient}


def last_iteration(history: Path) -> dict[str, float]:
    header, *_, last = history.read_text().splitlines()
    return {name.strip(' "'): float(value) for name, value in zip(header.split(","), last.split(","), strict=True)}
