"""What the study took its inputs to be: their table, and their dependence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Categorical, Fixed, Integer
from distridge.numerics.distributions import Distribution, LogNormal, LogUniform, Normal, Uniform
from distridge.numerics.space import InputSpace
from distridge.report.tables import LISTED, OPEN, Amounts, Listing
from distridge.results.findings import percent
from distridge.results.summaries import counted
from distridge.validation.coverage import described

LISTED_LABELS = 20
SHARE_COLUMNS = 3


def listing(inputs: InputSpace, low: Array, high: Array, shares: Mapping[str, Array]) -> Listing:
    """`low` and `high` are the runs' ranges. `shares` has, by output, each input's share of its variance."""
    order, caption = np.arange(len(inputs)), ""
    if shares and len(inputs) > OPEN:
        order, caption = np.argsort(-np.max([*shares.values()], axis=0), kind="stable"), "Those that matter most lead."
    shown = shares if len(shares) <= SHARE_COLUMNS else {}
    rows = [
        [
            inputs.names[column],
            in_words(inputs.distributions[column], inputs.units[column]),
            _range(inputs, column, low[column], high[column]),
            *("" if inputs.fixed[column] else percent(own[column]) for own in shown.values()),
        ]
        for column in order[:LISTED]
    ]
    head = ["Input", "Distribution", "Range in the runs", *(f"Share in {output}" for output in shown)]
    return Listing.of(head, rows, caption, words=2, total=len(inputs))


def _range(inputs: InputSpace, column: int, low: float, high: float) -> str:
    if inputs.labels[column] or inputs.fixed[column] or not low <= high:
        return ""
    return Amounts(inputs.units[column], high - low if inputs.continuous[column] else 0).between(low, high)


def in_words(distribution: Distribution | None, unit: str | None) -> str:
    # What was declared is given back with all its digits.
    exact = Amounts(unit, 0)
    match distribution:
        case None:
            return "not declared"
        case Uniform(low, high):
            return f"uniform, {exact.between(low, high)}"
        case LogUniform(low, high):
            return f"log-uniform, {exact.between(low, high)}"
        case Integer(low, high):
            return f"whole numbers, {exact.between(low, high)}"
        case Normal(mean, std):
            return f"normal, mean {exact(mean)}, deviation {exact(std)}"
        case LogNormal(mu, sigma):
            return f"log-normal, median {Amounts(unit)(math.exp(mu))}, deviation of the logarithm {sigma:g}"
        case Fixed(value):
            return f"fixed at {value_in_words(value, unit, 0)}"
        case Categorical(labels, chances):
            named = [f"“{label}”" + (f" ({percent(chances[k])})" if chances else "") for k, label in enumerate(labels)]
            more = f" and {len(named) - LISTED_LABELS:,} more" * (len(named) > LISTED_LABELS)
            return f"one of {', '.join(named[:LISTED_LABELS])}{more}"
    low, median, high = distribution.quantile(np.array([0.05, 0.5, 0.95]))
    amount = Amounts(unit, high - low)
    return (
        f"{getattr(distribution, 'family', 'tabulated')}, median {amount(median)}, 90% from {amount.between(low, high)}"
    )


def value_in_words(value: Any, unit: str | None, spread: float) -> str:
    """Of an input, as `InputSpace.decode` gives it."""
    return str(value) if isinstance(value, str | bool) else Amounts(unit, spread * isinstance(value, float))(value)


def dependence(inputs: InputSpace, models: Sequence[Any]) -> str:
    """What the figures take the inputs to do together."""
    if len(inputs) == 1:
        return ""
    declared = [f"{counted(len(inputs.pairs), 'correlation')}"] * bool(inputs.pairs)
    declared += [f"{counted(len(inputs.shares), 'group')} of shares with a sum of 1"] * bool(inputs.shares)
    text = (
        f"The study declares {' and '.join(declared)}." if declared else "No dependence among the inputs was declared."
    )
    joint = {gap.text: gap for model in models for gap in model.gaps if gap.kind == "joint"}
    if joint:
        return (
            f"{text} The runs show some{' more' * bool(declared)}, and the figures follow the runs: "
            f"{described([*joint.values()])}."
        )
    text += " Otherwise the inputs are taken as independent." if declared else " They are taken as independent."
    if undeclared := int(np.sum(~inputs.declared)):
        which = (
            "They have"
            if undeclared == len(inputs)
            else f"{undeclared:,} of them {'have' if undeclared > 1 else 'has'}"
        )
        text += f" {which} no declared distribution, so the values in the runs stand in for one."
    return text


def ties(inputs: InputSpace) -> Listing:
    """The declared correlations, strongest first, and groups of shares."""
    names = inputs.names
    rows = [[" + ".join(names[column] for column in group), "", "sum to 1"] for group in inputs.shares]
    rows += [[names[a], names[b], f"{value:+g}"] for a, b, value in sorted(inputs.pairs, key=lambda p: -abs(p[2]))]
    caption = "Correlations are of normal scores." * bool(inputs.pairs)
    return Listing.of(["Input", "With", "Dependence"], rows, caption, words=2)
