"""A distribution from its stored description, or from one of SciPy's."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
import scipy  # Its parts load on first use, and a simulator's process needs none.

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.discrete import MAX_LEVELS, NEGLIGIBLE, Categorical, Fixed, Integer, Levels, ScipyDiscrete
from distridge.numerics.distributions import (
    Distribution,
    LogNormal,
    LogUniform,
    Normal,
    Quantiles,
    Scipy,
    Tabulated,
    Uniform,
)

KINDS: dict[str, type[Distribution]] = {
    kind.kind: kind
    for kind in (
        *(Uniform, LogUniform, Normal, LogNormal, Scipy, Tabulated, Quantiles),
        *(Integer, Categorical, Fixed, ScipyDiscrete, Levels),
    )
}


def distribution_from_dict(description: Mapping[str, Any]) -> Distribution:
    """The inverse of `Distribution.to_dict`."""
    parameters = dict(description)
    kind = parameters.pop("kind", None)
    if kind not in KINDS:
        raise DistridgeError(f"A distribution's kind must be one of {', '.join(KINDS)}, got {kind!r}.")
    try:
        return KINDS[kind](**parameters)
    except TypeError as error:
        expected = ", ".join(field.name for field in fields(KINDS[kind]) if field.init)
        raise DistridgeError(f"A {kind} distribution takes {expected}, got {parameters}.") from error


def as_distribution(value: Any, name: str) -> Distribution:
    """One of the distributions here, from itself or from one of scipy.stats."""
    if isinstance(value, Distribution):
        return value
    is_classic = hasattr(value, "ppf") and (hasattr(value, "pdf") or hasattr(value, "pmf"))
    if isinstance(value, type) or not (is_classic or hasattr(value, "iccdf")):
        raise DistridgeError(
            f"Input {name!r} needs a distribution, got {value!r}. Use Uniform(low, high), LogUniform, Normal, "
            "LogNormal, Integer, Categorical, Fixed or a scipy.stats distribution with its parameters."
        )
    try:
        if hasattr(value, "support") and np.ndim(value.support()[0]):
            raise DistridgeError("its parameters are arrays. Give each input a distribution of its own.")
        if not is_classic:
            return _from_random_variable(value)
        return _from_continuous(value) if hasattr(value, "pdf") else _from_discrete(value)
    except (TypeError, DistridgeError) as error:
        raise DistridgeError(f"The distribution of input {name!r} cannot be used: {error}") from error


def _parameters(frozen: Any) -> tuple[tuple[float, ...], float, float] | None:
    """The shapes, loc and scale, if they and its family's name say all about it."""
    from scipy import stats

    if not hasattr(frozen, "dist") or type(frozen.dist) is not type(getattr(stats, frozen.dist.name, None)):
        return None
    family: Any = frozen.dist
    shape_names = family.shapes.replace(" ", "").split(",") if family.shapes else []
    given = dict(zip([*shape_names, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    if any(map(np.ndim, given.values())):
        return None
    return tuple(float(given[shape]) for shape in shape_names), float(given.get("loc", 0)), float(given.get("scale", 1))


def _from_continuous(frozen: Any) -> Distribution:
    if not (parameters := _parameters(frozen)):
        return Tabulated(frozen.ppf(scipy.special.ndtr(Tabulated.SCORES)))
    shapes, loc, scale = parameters
    match frozen.dist.name:
        case "uniform":
            return Uniform(loc, loc + scale)
        case "norm":
            return Normal(loc, scale)
        case "loguniform" | "reciprocal" if loc == 0:
            return LogUniform(shapes[0] * scale, shapes[1] * scale)
        case "lognorm" if loc == 0 and scale > 0:
            return LogNormal(math.log(scale), shapes[0])
    return Scipy(frozen.dist.name, shapes, loc, scale)


def _from_discrete(frozen: Any) -> Distribution:
    if hasattr(listed := getattr(frozen, "dist", frozen), "xk"):
        return _listed(listed.xk + (frozen.support()[0] - listed.xk[0]), listed.pk)
    parameters = _parameters(frozen)
    if not parameters or not parameters[1].is_integer():
        return _counted(frozen.ppf, frozen.pmf)
    shapes, loc = parameters[0], int(parameters[1])
    if frozen.dist.name == "randint":
        return Integer(*frozen.support())
    return ScipyDiscrete(frozen.dist.name, shapes, loc)


def _from_random_variable(variable: Any) -> Distribution:
    """SciPy's newer kind has no public name or parameters, so it is known by its quantiles."""
    # Only a discrete one overshoots a probability. Asking a transformed one for its pmf recurses without end.
    probes = np.array([0.3, 0.6]) ** 0.5
    if ((values := variable.icdf(probes)) % 1 == 0).all() and (variable.cdf(values) > probes + 1e-9).any():
        return _counted(variable.icdf, variable.pmf)
    with np.errstate(all="ignore"):
        quantiles = variable.icdf(scipy.special.ndtr(Quantiles.SCORES))
    low, high = map(float, variable.support())
    table = Quantiles(tuple(np.maximum.accumulate(quantiles)), *(e if math.isfinite(e) else None for e in (low, high)))
    return _plain_kind(table) or table


def _plain_kind(table: Quantiles) -> Distribution | None:
    """The uniform or Gaussian distribution, in x or log x, that has these quantiles."""

    def tidy(number: float) -> float:
        return float(f"{number:.14g}") + 0.0

    scores = np.arange(-4.0, 5.0)
    found = np.interp(scores, table.SCORES, table.quantiles)
    below, median, above = found[3:6]
    makers: list[Callable[[], Distribution]] = [
        lambda: Uniform(*table.support),
        lambda: LogUniform(*map(tidy, table.support)),
        lambda: Normal(tidy(median), tidy((above - below) / 2)),
        lambda: LogNormal(tidy(math.log(median)), tidy(math.log(above / median))),
    ]
    for make in makers:
        with suppress(DistridgeError, ValueError), np.errstate(all="ignore"):
            kind = make()
            same_ends = np.allclose(kind.support, table.support, rtol=1e-12, atol=0)
            if same_ends and np.allclose(
                kind.quantile(scipy.special.ndtr(scores)), found, 1e-12, 1e-9 * (above - below)
            ):
                return kind
    return None


def _counted(quantile: Callable[[float], float], mass: Callable[[Array], Array]) -> Distribution:
    """A distribution on values one apart."""
    first, last = quantile(NEGLIGIBLE), quantile(1 - NEGLIGIBLE)
    if not last - first < MAX_LEVELS:
        raise DistridgeError(
            f"it must have at most {MAX_LEVELS:,} likely values, and has those from {first:g} to {last:g}. Check its "
            "parameters, or use a frozen family such as scipy.stats.binom(n, p)."
        )
    values = first + np.arange(round(last - first) + 1)
    return _listed(values, mass(values))


def _listed(values: Array, mass: Array) -> Distribution:
    values, mass = values[mass > 0], mass[mass > 0]
    return Fixed(values[0]) if len(values) == 1 else Levels(tuple(values), tuple(mass / mass.sum()))
