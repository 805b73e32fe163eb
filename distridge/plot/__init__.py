"""Plots of results, on matplotlib. Each draws on `ax`, or on a new pyplot figure, and returns the Axes."""

from distridge.plot.directions import components, eigenvalues, sensitivities, subspace_error
from distridge.plot.failed_runs import failures
from distridge.plot.fields import basis, error_along, prediction, sensitivities_along, spread, terms
from distridge.plot.histogram import distribution
from distridge.plot.posterior import posterior, posterior_fit
from distridge.plot.progress import progress
from distridge.plot.quality import candidates, convergence, held_out
from distridge.plot.shadows import project, shadow, shadow2d

__all__ = [
    "basis",
    "candidates",
    "components",
    "convergence",
    "distribution",
    "eigenvalues",
    "error_along",
    "failures",
    "held_out",
    "posterior",
    "posterior_fit",
    "prediction",
    "progress",
    "project",
    "sensitivities",
    "sensitivities_along",
    "shadow",
    "shadow2d",
    "spread",
    "subspace_error",
    "terms",
]
