"""From a fit on standard rows to the parts of a surrogate in the user's units."""

from dataclasses import replace
from typing import Any

import numpy as np

from distridge.methods.from_values import gradient_moments
from distridge.methods.objective import Point
from distridge.methods.study import Study
from distridge.numerics.arrays import Array, thin_product
from distridge.numerics.fading import Fading
from distridge.numerics.profiles import PolynomialProfile, Profile, Region
from distridge.numerics.surrogate import Coverage
from distridge.numerics.symmetric import eigenpairs, trend_signs


def polynomial_parts(
    study: Study, point: Point, refined: bool, fading: Fading | None, region: Region | None
) -> dict[str, Any]:
    """Refined directions are turned within their span to the profile's own principal axes, so that they depend
    on the optimum alone and not on the way there.
    """
    scaling, turn = study.scaling, np.eye(point.basis.dim)
    if refined:
        matrix, mean = gradient_moments(point.basis, point.coefficients, point.blocks.gram)
        values, turn = eigenpairs(matrix)
        turn = turn * trend_signs(
            scaling.lift(point.directions @ turn), scaling.lift(point.directions @ mean), values[0] ** 0.5
        )
    directions, coefficients = point.directions @ turn, _in_output_units(study, point.coefficients)
    fading = fading and replace(fading, coefficients=_in_output_units(study, fading.coefficients))
    profile = PolynomialProfile(point.basis, coefficients, origin(study, directions), turn.T, region, fading)
    return surrogate_parts(study, directions, profile)


def _in_output_units(study: Study, coefficients: Array) -> Array:
    scaled = coefficients * study.scaling.f_std
    scaled[..., 0] += study.scaling.f_mean
    return scaled


def origin(study: Study, directions: Array) -> Array:
    """The active variables at which those of standard rows are zero."""
    return study.scaling.origin @ study.scaling.lift(directions)


def surrogate_parts(study: Study, directions: Array, profile: Profile) -> dict[str, Any]:
    """The fields of a `Surrogate`, but for `held_out`."""
    inputs, ranges, pilot = study.scaling.inputs, study.findings.x, study.pilot
    active = thin_product(directions.T, pilot.x.T).T + origin(study, directions)
    return {
        "output": study.request.output,
        "inputs": inputs,
        "directions": study.scaling.lift(directions),
        "profile": profile,
        "coverage": Coverage(inputs.unwarp(ranges.low), inputs.unwarp(ranges.high), active, pilot.weights.copy()),
    }
