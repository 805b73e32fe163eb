"""Which inputs matter to a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.indices import Shares
from distridge.analysis.moments import output_distribution
from distridge.analysis.players import MAX_PAIRED, Players
from distridge.analysis.sampler import ActiveSampler, normal_scores
from distridge.analysis.sensitivity_result import Sensitivities
from distridge.analysis.surrogate import Surrogate, check_level
from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array
from distridge.numerics.marginals import MAX_LEADING
from distridge.numerics.predictor import in_tiles, predicted
from distridge.numerics.symmetric import eigenpairs

# By default, the samples are as many as this number of the profile's intermediate values allows.
WORK = 2**28
SMALL_SHARE = 1e-3


def default_samples(inputs: int, width: int) -> int:
    return int(np.clip(WORK // (4 * min(inputs, MAX_LEADING) * width), 2**10, 2**15))


def sensitivities(
    model: Surrogate, dim: int, samples: int | None, seed: int, level: float, question: Mapping[str, Any]
) -> Sensitivities:
    """`question` has the arguments of `Players.of`."""
    players, level = Players.of(model, **question), check_level(level)
    samples = default_samples(len(model.inputs), model.profile.width) if samples is None else samples
    moments = _gradient_moments(model, *output_distribution(model, samples, seed, question["over"], True).active)
    values, turn = eigenpairs(moments[1])
    vectors = model.span @ turn * model.inputs.continuous[:, None]
    scores = np.array([activity_scores(values, vectors, dim), activity_scores(values, vectors, len(values))])
    activity, derivative = np.transpose([scores[:, columns].sum(axis=1) for columns in players.columns])
    shares, pairs = _shares(model, players, samples, seed)
    bars = ErrorBars.of(model, level, players.from_runs) if model.held_out else None
    return Sensitivities.of(model, players, shares, pairs, bars, activity=activity, derivative=derivative, dim=dim)


def activity_scores(eigenvalues: Array, eigenvectors: Array, dim: int) -> Array:
    if check_count("dim", dim) > len(eigenvalues):
        raise DistridgeError(f"dim must be at most the number of directions, {len(eigenvalues)}, got {dim}.")
    return eigenvectors[:, :dim] ** 2 @ eigenvalues[:dim]


def _gradient_moments(model: Surrogate, active: Array, weight: Array) -> tuple[Array, Array]:
    """E[∇g] and E[∇g ∇gᵀ]."""
    gradients, share = in_tiles(model.profile.gradient, active, model.profile.width), weight / weight.sum()
    return share @ gradients, gradients.T * share @ gradients


def _shares(
    model: Surrogate, players: Players, samples: int, seed: int
) -> tuple[dict[str, Shares], tuple[tuple[int, int], ...]]:
    """By measure, and the pairs of the second order. Over the range of an input that hardly matters, the profile is
    taken as linear, so that the cost does not grow with the number of those.
    """
    law, firsts = players.law, np.array([columns[0] for columns in players.columns])
    sampler, reach = ActiveSampler.of(law, model.span), law.marginals.moments[1][:, None] * model.span

    def linear_variances(count: int) -> tuple[Array, Array]:
        active = np.concatenate([sampler.active(scores) for scores in normal_scores(count, sampler.width, seed)])
        mean, square = _gradient_moments(model, active, np.ones(len(active)))
        return ((reach @ mean) ** 2)[firsts], np.sum(reach @ square * reach, axis=1)[firsts]

    squares = linear_variances(2**8)[1]
    is_smooth = model.inputs.continuous[firsts] & (law.block_of[firsts] < 0)
    matters = ~is_smooth | (squares > SMALL_SHARE * squares[is_smooth].sum() / model.dim)
    chosen = (np.isin(firsts, sampler.leading) & matters) | [len(columns) > 1 for columns in players.columns]
    chosen |= players.second_order and len(firsts) <= MAX_PAIRED
    found = players.decompose(lambda y: predicted(model.profile, y)[:, None], model.span, samples, seed, chosen)
    shares = {m: found.along(m) for m in found.parts if m != "second_order" or players.second_order}
    if not chosen.all():
        first, total = linear_variances(samples)
        for measure, part in {"first_order": first, "total": total, "shapley": (first + total) / 2}.items():
            if own := shares.get(measure):
                linear = np.where(chosen, 0, part)[:, None] / (own.variance or np.inf)
                shares[measure] = replace(own, value=own.value + linear, error=own.error + linear / samples**0.5)
    return shares, found.pairs
