"""What a measurement says of the inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.space import InputSpace
from distridge.report import figures
from distridge.report.inputs import in_words
from distridge.report.outcome import Outcome
from distridge.report.tables import Amounts, Listing
from distridge.results.findings import listed, percent
from distridge.results.posterior import InputPosterior
from distridge.results.summaries import counted

# A smaller gap between an input's distributions before and after may be the draws' own scatter.
MOVED = 0.1
NAMED = 2


def of_posterior(posterior: InputPosterior, inputs: InputSpace) -> Outcome:
    """With the figures and the fits that need the draws. `inputs` are those of the runs."""
    if not isinstance(posterior, InputPosterior):
        raise DistridgeError(f"calibration must be the result of calibrate, got a {type(posterior).__name__}.")
    if posterior.names != inputs.names:
        raise DistridgeError(
            "calibration is of other inputs than these runs have. Pass the runs that it was made from."
        )
    priors = {posterior.names[column]: _prior(posterior, column) for column in posterior.ranking}
    found, rows = _outcome(posterior.to_dict(), priors), []
    for name, fit in posterior.fits.items():
        if fit.layout.size == 1:
            observed, noise, low, high = (part.item() for part in (fit.observed, fit.noise, fit.low, fit.high))
            amount = Amounts(fit.layout.unit, noise)
            rows.append([name, amount(observed), amount(noise), amount.between(low, high)])
    fits = Listing.of(["Output", "Measured", "Its noise", "Calibrated model, 95%"], rows)
    return replace(found, tables=found.tables | {"The measurement": fits}, figures=[*figures.of_posterior(posterior)])


def _prior(posterior: InputPosterior, column: int) -> str:
    """By its draws, as `calibrate` may have been given another than the declared one."""
    draws, inputs = posterior.prior_samples[:, column], posterior.inputs
    if inputs.categorical[column]:
        return f"one of {len(np.unique(draws))} labels"
    low, high = np.quantile(draws, [0.025, 0.975], method="inverted_cdf")
    return f"95% from {Amounts(inputs.units[column], high - low).between(low, high)}"


def of_stored(summary: Mapping[str, Any], inputs: InputSpace) -> Outcome:
    """`summary` is a posterior's `to_dict()`, which is all that a store keeps of it."""
    varying = np.flatnonzero(~inputs.fixed)
    return _outcome(summary, {inputs.names[c]: in_words(inputs.distributions[c], inputs.units[c]) for c in varying})


def _outcome(summary: Mapping[str, Any], priors: Mapping[str, str]) -> Outcome:
    """`priors` words that of each input that varies."""
    found = summary["inputs"]
    order = sorted(priors, key=lambda name: -found[name]["change"])
    moved = [name for name in order if found[name]["change"] > MOVED]
    answer = "The measurement says little of any one input."
    if moved:
        leading = [_in_a_sentence(name, found[name]) for name in moved[:NAMED]]
        answer = f"The measurement informs {len(moved):,} of the {counted(len(order), 'input')}. "
        answer += f"Given it, {listed(leading)}."
    doubts = [*filter(None, [summary["advice"]]), *summary["notes"]]
    if (ratio := summary["error_over_noise"]) > 1 and not any("widens" in note for note in doubts):
        doubts.append(
            f"The model's error is {ratio:,.1f} times the measurement's noise, which widens these ranges. More runs "
            "would narrow them."
        )
    rows = [[name, priors[name], *_after(found[name]), percent(found[name]["change"])] for name in order]
    caption = "The change is the greatest gap between the cumulative distributions before and after."
    # A store keeps None for the R-hat of chains that are stuck apart.
    r_hat = max(found[name]["r_hat"] or np.inf for name in order)
    effective = min(found[name]["ess"] or 0 for name in order)
    grounds = (
        f"The measurement informs {counted(len(summary['information']), 'direction')} of the continuous inputs. "
        f"From {summary['chains']} chains of {summary['draws']:,} draws, the greatest R-hat is "
        f"{r_hat:.3f}, and the fewest effective draws are {effective:,.0f}."
    )
    table = Listing.of(["Input", "Before", "Mean after", "95% interval", "Change"], rows, caption, words=2)
    title = f"The inputs that match the measured {listed(summary['outputs'])}"
    return Outcome(title, answer, doubts, grounds, {"The inputs, before and after": table})


def _after(summary: Mapping[str, Any]) -> tuple[str, str]:
    """An input's mean or likeliest label, and how sure that is."""
    if chances := summary["probabilities"]:
        label = max(chances, key=chances.get)
        return f"“{label}”", f"probability {percent(chances[label])}"
    low, high = summary["interval"]
    amount = Amounts(summary["unit"], high - low)
    return amount(summary["mean"]), amount.between(low, high)


def _in_a_sentence(name: str, summary: Mapping[str, Any]) -> str:
    value, sureness = _after(summary)
    return f"{name} is {value} ({'' if summary['probabilities'] else '95% interval '}{sureness})"
