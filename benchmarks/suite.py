"""The accuracy suite: its cases as `Samples`, the peers' errors on them, and some problems of our own.

`DISTRIDGE_SUITE` names the folder with `problems.py`, `goals.py` and `anchors.csv`. By default it is `suite`,
beside the data.
"""

import csv
import importlib.util
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import distridge as dr
from benchmarks.harness import public_data

LAWS = {"uniform": dr.Uniform, "loguniform": dr.LogUniform, "normal": dr.Normal, "lognormal": dr.LogNormal}
SIMULATED = ("naca_drag", "naca_lift", "solar", "hydrology", "elliptic", "ignition_325")


def _folder():
    return Path(os.environ.get("DISTRIDGE_SUITE") or public_data().resolve().parent / "suite")


@cache
def _module(name):
    spec = importlib.util.spec_from_file_location(f"suite_{name}", _folder() / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def problems():
    return _module("problems")


def goals():
    return _module("goals")


@cache
def anchors():
    """By case: the errors of the best peer and of release 0.2.0, which is NaN where that refused the case."""
    with open(_folder() / "anchors.csv") as file:
        return {
            Case(row["problem"], int(row["runs"]), row["gradients"] == "1"): (
                float(row["peer_error"]),
                float(row["release_0_2_0_error"] or "nan"),
            )
            for row in csv.DictReader(file)
        }


def circuit(x):
    """The midpoint voltage of a push-pull circuit (Ben-Ari and Steinberg, 2007)."""
    first, second, feedback, collector, emitter, gain = x
    base, load = 12 * second / (first + second), gain * (emitter + 9)
    return ((base + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector) / (load + feedback)


def oscillator(x):
    """The displacement of a damped mass after an impulse, which changes sign."""
    mass, stiffness, damping, impulse, time = x
    frequency = np.sqrt(stiffness / mass - (damping / (2 * mass)) ** 2)
    return impulse / (mass * frequency) * np.exp(-damping * time / (2 * mass)) * np.sin(frequency * time)


def network(x):
    """The resistance of four stages in series, each of three resistors in parallel."""
    return (1 / (1 / x.reshape(4, 3, -1)).sum(axis=1)).sum(axis=0)


def front(x):
    """A steep front across 25 inputs, on a gentle bowl."""
    return np.tanh(3 * np.cos(np.arange(25)) @ x / 3.5) + 0.05 * (x[:6] ** 2).sum(axis=0)


def _own():
    problem, uniform = problems().Problem, problems().uniform
    return {
        "circuit": problem(uniform((50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)), circuit),
        "oscillator": problem(uniform((0.5, 1.5), (8, 16), (0.1, 1), (0.5, 2), (0.5, 2)), oscillator),
        "network": problem([("lognormal", 0, 0.5)] * 12, network),
        "front": problem(uniform((-1, 1)) * 25, front),
    }


@dataclass(frozen=True)
class Case:
    problem: str
    runs: int
    gradients: bool

    def __str__(self):
        return f"`{self.problem}`, {self.runs:,}{' with gradients' * self.gradients}"

    def split(self, seed):
        """The `Samples` to fit, and the inputs and outputs to test on."""
        problem = (problems().PROBLEMS | _own())[self.problem]
        train, test, inputs = problems().split(problem, self.runs, self.gradients, seed)
        return dr.Samples(*train, inputs=inputs and [LAWS[kind](*values) for kind, *values in inputs]), *test


OWN_CASES = [
    Case("circuit", 60, False),
    Case("circuit", 15, True),
    Case("oscillator", 150, False),
    Case("network", 200, False),
    Case("network", 30, True),
    Case("front", 250, False),
]
