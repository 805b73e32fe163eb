"""The call `calibrate`: on a fitted model, or on a simulator with runs added where the posterior lies."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from distridge.adaptive.calibration.proposer import CHAINS, DRAWS, Calibration
from distridge.analysis.calibration.likelihood import Likelihood, Term
from distridge.analysis.calibration.measurement import measurements
from distridge.analysis.calibration.prior import Prior
from distridge.analysis.calibration.response import ModelResponse
from distridge.analysis.calibration.target import Target
from distridge.analysis.inverse import check_size
from distridge.analysis.surrogate import Surrogate, UnreliableModelWarning
from distridge.engine.tuning import tuned_numerics
from distridge.errors import DistridgeError, check_choice, check_count
from distridge.numerics.outputs import Output, PlacedOutput
from distridge.results.posterior import CalibrationStatus, InputPosterior, posterior_of
from distridge.training.survey import named

__all__ = ["Calibration", "calibrate"]

MIN_DRAWS = 10
# An input is beyond the runs if this share of its draws is, by this share of their range.
BEYOND, MARGIN = 0.25, 0.05


def calibrate(
    model: Any,
    simulator: Any = None,
    *,
    observed: Any,
    noise: Any,
    output: str | None = None,
    prior: Mapping[str, Any] | None = None,
    chains: int = CHAINS,
    draws: int = DRAWS,
    seed: int = 0,
    **campaign: Any,
) -> InputPosterior:
    """The posterior of the inputs, given measured outputs. The surrogate's own error counts beside the noise.

    Args:
        model: what `fit` or `load` gave. With a `simulator`, the path of a store of runs instead, new or not.
        simulator: as for `evaluate`. It is run where the posterior lies, until the surrogate's error there is
            negligible or the budget is spent. The same call resumes.
        observed: a number, or a curve or a field in its output's shape, with NaN where nothing was measured. One more
            axis in front holds repeated measurements. For several outputs, a mapping of some of their names to those.
        noise: the standard deviation of one measured value, in the output's units: a number, an array that
            broadcasts to `observed`, or a mapping by output.
        output: the one of several outputs that `observed` is of, if it is no mapping.
        prior: distributions, or known values, for some inputs by name. The others keep their declared distributions,
            and undeclared ones get the range, moments and correlations of the runs. Not with a `simulator`.
        chains, draws: the shape of the sample. More draws also find narrower peaks.
        seed: for the draws, and for the runs.
        campaign: with a `simulator`: `budget`, `inputs` for a new store, `batch`, and the options of `evaluate`.

    Returns:
        An `InputPosterior`, whose `samples` are (chain, draw, input) in physical units. Any `status` but "converged"
        comes with a warning.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> model = dr.fit(dr.Samples(x, x[:, 0] ** 2, inputs=dr.Uniform(-1, 1)), dim=1, degree=2)
        >>> posterior = dr.calibrate(model, observed=0.25, noise=0.001)
        >>> np.unique(posterior.samples[..., 0].round(1)).tolist(), str(posterior.status)
        ([-0.5, 0.5], 'converged')
    """
    shape = check_count("chains", chains, 2), check_count("draws", draws, MIN_DRAWS)
    if simulator is None:
        if campaign:
            raise DistridgeError(
                f"{next(iter(campaign))!r} is no argument of calibrate on a model. The options of a campaign go with "
                "a simulator, as in calibrate('runs.zarr', simulator, budget=60, observed=..., noise=...)."
            )
        posterior = _on_model(_by_output(model, output), observed, noise, prior, shape, check_count("seed", seed, 0))
    elif prior is not None or "budget" not in campaign or isinstance(model, Surrogate | Mapping):
        raise DistridgeError(
            "With a simulator, calibrate needs the path of a store and budget=, and takes the prior from inputs=, as "
            "in calibrate('runs.zarr', simulator, inputs=..., budget=60, observed=..., noise=...)."
        )
    else:
        from distridge.adaptive.loop import answer

        proposer = Calibration(observed=observed, noise=noise, output=output, seed=seed)
        proposer.shape = shape
        posterior = answer(model, simulator, proposer, **campaign)
    if posterior.status != CalibrationStatus.CONVERGED:
        warnings.warn(f"calibrate: {posterior.status.advice}", UnreliableModelWarning, stacklevel=2)
    return posterior


def _by_output(model: Any, output: str | None) -> dict[str, Any]:
    models = list(model.values()) if isinstance(model, Mapping) else [model]
    if not models or not all(isinstance(each, Surrogate) for each in models):
        raise DistridgeError(
            f"model must be what fit or load returns, got {model!r:.60}. A store of runs goes with a simulator."
        )
    first = models[0].inputs
    if not all(
        each.inputs.names == first.names and each.inputs.distributions == first.distributions for each in models
    ):
        raise DistridgeError("The models have different inputs or distributions. Fit them to the same inputs.")
    by_name = dict(model) if isinstance(model, Mapping) else {model.output: model}
    return by_name if output is None else {output: by_name[check_choice("output", output, by_name)]}


def _on_model(
    models: dict[str, Any], observed: Any, noise: Any, prior: Any, shape: tuple[int, int], seed: int
) -> InputPosterior:
    layouts = {
        name: PlacedOutput(name, each.layout.description if hasattr(each, "layout") else Output(each.unit, shape=()))
        for name, each in models.items()
    }
    measured = measurements(layouts, observed, noise)
    used = [models[each.layout.name] for each in measured]
    lead = next((each for each in used if each.extent), used[0])
    check_size("chains · draws", shape[0] * shape[1], len(lead.inputs))
    for each in used:
        each.warn(4)
    with tuned_numerics():
        terms = [Term.of(one, ModelResponse.of(each, lead.inputs)) for one, each in zip(measured, used, strict=True)]
        likelihood = Likelihood(terms)
        posterior = posterior_of(Target(Prior.of(lead.inputs, lead.extent, prior), likelihood), *shape, seed)
    return posterior._with_notes(*_notes(lead, terms, posterior, prior or {}))


def _notes(model: Any, terms: list[Term], posterior: InputPosterior, prior: Mapping[str, Any]) -> list[str]:
    inputs, extent, notes = model.inputs, model.extent, []
    if (undeclared := ~inputs.declared & (inputs.spread > 0) & ~np.isin(inputs.names, list(prior))).any():
        notes.append(f"The prior of {named(inputs, undeclared)} is taken from the runs, as none was declared.")
    z, (low, high) = inputs.normalize(posterior.x), inputs.normalize(np.array([extent.low, extent.high]))
    if (beyond := np.mean(np.abs(z - (low + high) / 2) > (0.5 + MARGIN) * (high - low), axis=0) > BEYOND).any():
        notes.append(f"The posterior of {named(inputs, beyond)} reaches beyond the runs. Add runs there.")
    for term in terms:
        name = term.measurement.layout.name
        if None in term.response.held_out:
            notes.append(f"The model of {name} was not validated, so its error is estimated from its fitted runs.")
        if unknown := np.count_nonzero(np.isfinite(term.measurement.value) & ~term.seen):
            notes.append(f"{unknown:,} measured points of {name} are left out, as no run has them.")
    return notes
