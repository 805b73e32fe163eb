"""Plots of results, on matplotlib. Each draws on `ax`, or on a new pyplot figure, and returns the Axes."""

from distridge.plot.directions import components, eigenvalues, sensitivities, subspace_error
from distridge.plot.failed_runs import failures
from distridge.plot.quality import candidates, convergence, held_out
from distridge.plot.shadows import project, shadow, shadow2d

__all__ = [
    "candidates",
    "components",
    "convergence",
    "eigenvalues",
    "failures",
    "held_out",
    "project",
    "sensitivities",
    "shadow",
    "shadow2d",
    "subspace_error",
]
