"""The tables of a study file that declare its inputs."""

from collections.abc import Mapping
from typing import Any

from distridge.engine.keys import check_keys
from distridge.errors import DistridgeError, check_count
from distridge.numerics.discrete import Categorical, Fixed
from distridge.numerics.distributions import Distribution
from distridge.numerics.joint import Inputs
from distridge.numerics.kinds import as_distribution, distribution_from_dict

# The keys that an input's entry may have beside its distribution.
BESIDE = {"count": int, "unit": str, "share_of": str, "probabilities": list[float]}
PARAMETERS = {
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "normal": ("mean", "std"),
    "lognormal": ("mu", "sigma"),
    "integer": ("low", "high"),
}


def declared_inputs(entries: Mapping[str, Any], correlation: Mapping[str, Any]) -> Inputs:
    """From [inputs] and [correlation]. An entry with `count = 3` stands for name1, name2 and name3."""
    inputs: dict[str, Distribution] = {}
    units: dict[str, str] = {}
    shares: dict[str, list[str]] = {}
    for name, entry in entries.items():
        try:
            distribution = _distribution(name, entry)
            count = check_count("count", entry["count"]) if "count" in entry else None
        except DistridgeError as error:
            raise DistridgeError(f"Input {name!r}: {error}") from error
        for each in [name] if count is None else [f"{name}{number + 1}" for number in range(count)]:
            if each in inputs:
                raise DistridgeError(f"[inputs] names the input {each!r} twice.")
            inputs[each], units[each] = distribution, entry.get("unit")
            if "share_of" in entry:
                shares.setdefault(entry["share_of"], []).append(each)
    for whole, names in shares.items():
        if len(names) < 2:
            raise DistridgeError(f"Only {names[0]!r} has share_of = {whole!r}. Give it to all that sum to 1.")
    if not all(isinstance(others, dict) for others in correlation.values()):
        raise DistridgeError(f"[correlation] takes a line like a.b = 0.5 for each pair, got {correlation!r}.")
    pairs = {(first, second): value for first, others in correlation.items() for second, value in others.items()}
    return Inputs(inputs, pairs, shares.values(), units)


def _distribution(name: str, entry: Any) -> Distribution:
    """From `{ uniform = [0, 1] }`, `{ normal = { mean = 0, std = 1 } }`, `{ fixed = 2 }` and the like."""
    families = [key for key in entry if key not in BESIDE] if isinstance(entry, dict) else []
    if len(families) != 1:
        raise DistridgeError(
            f"write one distribution with its parameters, like {{ uniform = [0, 1] }}, and beside it only "
            f"{', '.join(BESIDE)}. Got {entry!r}."
        )
    family, given = families[0], entry[families[0]]
    rule = {"fixed": str | bool | float, "categorical": list}.get(family, list[float] | dict[str, float])
    check_keys("its entry", entry, {family: rule} | BESIDE)
    if family == "categorical":
        return Categorical(given, entry.get("probabilities"))
    if "probabilities" in entry:
        raise DistridgeError(f"probabilities are for a categorical input, and this one is {family}.")
    if family == "fixed":
        return Fixed(given)
    if family in PARAMETERS:
        if len(given) != 2:
            raise DistridgeError(f"{family} takes {' and '.join(PARAMETERS[family])}, got {given!r}.")
        named = given if isinstance(given, dict) else dict(zip(PARAMETERS[family], given, strict=True))
        return distribution_from_dict(named | {"kind": family})
    from scipy import stats

    maker = getattr(stats, family, None)
    if not isinstance(maker, stats.rv_continuous | stats.rv_discrete):
        raise DistridgeError(
            f"{family!r} is not one of {', '.join(PARAMETERS)}, categorical, fixed, nor a family of scipy.stats."
        )
    try:
        return as_distribution(maker(**given) if isinstance(given, dict) else maker(*given), name)
    except (TypeError, ValueError) as error:
        raise DistridgeError(f"scipy.stats.{family} does not take {given!r}: {error}") from error
