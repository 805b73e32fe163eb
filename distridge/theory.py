"""The theory of ridge approximation as calls. Directions and active variables are in normalised inputs."""

import tempfile
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.conditional import conditional_inputs
from distridge.analysis.inverse import check_size, inverse
from distridge.campaign.driver import evaluate
from distridge.data.location import Location
from distridge.data.samples import Samples
from distridge.data.sources import open_zarr
from distridge.errors import DistridgeError, check_count, check_number
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.labels import directions_in_input_order
from distridge.numerics.marginals import Marginals
from distridge.numerics.space import InputSpace
from distridge.subspace.spectrum import Spectrum

GAUSSIAN = ("normal", "lognormal")
UNIFORM = ("uniform", "loguniform")
# With fewer runs, the leading eigenvectors absorb much of what belongs to the tail.
RUNS_PER_DIRECTION = 5


@dataclass(frozen=True, eq=False)
class ConditionalAverage:
    """For each y: the `mean` μ(y), its `standard_error`, and the output's deviation `std` about it.

    Each is (K,). `notes` counts the runs that failed.
    """

    mean: Array
    standard_error: Array
    std: Array
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class RidgeError:
    """R(U), and its Grassmann gradient (m, dim), or None with the reason in `notes`. Both have standard errors."""

    value: float
    standard_error: float
    gradient: Array | None
    gradient_standard_error: Array | None
    notes: tuple[str, ...]


def conditional_average(
    simulator: Any,
    inputs: Any,
    directions: Any,
    y: Any,
    *,
    samples: int = 64,
    output: str | int | None = None,
    seed: int = 0,
    store: Any = None,
    **options: Any,
) -> ConditionalAverage:
    """μ(y) = E[f given Uᵀz = y], the best profile for the directions U, from `samples` runs at each y.

    Args:
        simulator: as for `evaluate`, which runs it on Dask and takes the `options`, such as `scheduler=`.
        inputs: distributions: `Inputs`, a mapping by name, one for all, or a model's `.inputs`.
        directions: U, (m, dim) with orthonormal columns, or (m,).
        y: (K, dim), or one point (dim,), or for one direction K values.
        output: which output, if the simulator has several.
        seed: for the draws of the inputs.
        store: keep the runs here, so that the same call resumes. The default is a temporary folder, which the
            workers of other machines do not see.

    Example:
        >>> average = dr.conditional_average(lambda x: x[0] ** 2, dr.Normal(), [1, 0], [1, 2], samples=2)
        >>> average.mean.round(6).tolist()
        [1.0, 4.0]
    """
    space, basis = _checked(inputs, directions)
    points = real_array("y", y)
    points = points.reshape(-1, 1) if points.ndim < 2 and basis.shape[1] == 1 else np.atleast_2d(points)
    check_size("samples × the number of y", check_count("samples", samples, 2) * len(points), len(space))
    seeds = np.random.default_rng(check_count("seed", seed, 0)).integers(2**62, size=len(points))
    x = np.concatenate(
        [inverse(space, None, basis, point, samples, own) for point, own in zip(points, seeds, strict=True)]
    )
    f, _, notes = _run(simulator, space, x, output, store, options)
    values = np.ma.masked_invalid(f.reshape(len(points), samples))
    mean, std = values.mean(axis=1), values.std(axis=1, ddof=1)
    error = std / np.ma.sqrt(values.count(axis=1))
    return ConditionalAverage(mean.filled(np.nan), error.filled(np.nan), std.filled(np.nan), notes)


def ridge_error(
    simulator: Any,
    inputs: Any,
    directions: Any,
    *,
    samples: int = 1024,
    output: str | int | None = None,
    seed: int = 0,
    store: Any = None,
    **options: Any,
) -> RidgeError:
    """R(U) = ½ E[(f − μ(Uᵀz))²], from `samples` pairs of runs that share their active variables.

    `simulator`, `inputs`, `directions` (m, dim), `output`, `seed` and `store` are those of `conditional_average`, with
    independent inputs that are continuous or fixed. The gradient needs Gaussian inputs and the simulator's own
    gradient: pass `gradient=True`, or `gradient="central"` for finite differences.

    Example:
        >>> error = dr.ridge_error(lambda x: x[:, 0] + x[:, 1], dr.Normal(), [1, 0], vectorized=True)
        >>> round(error.value, 1)
        0.5
    """
    space, basis = _checked(inputs, directions)
    if space.is_dependent or not (space.continuous | space.fixed).all():
        raise DistridgeError(
            "ridge_error needs inputs that are independent, and continuous or fixed. For others, use the std of "
            "conditional_average, or a model's held-out error."
        )
    check_size("2 × samples", 2 * check_count("samples", samples, 2), len(space))
    generator, marginals = np.random.default_rng(check_count("seed", seed, 0)), Marginals.of(space)
    first = marginals.at(generator.standard_normal((samples, len(space))))[0]
    second = conditional_inputs(marginals, basis, first @ basis, samples, generator)
    # No chain lands only where the slice has shrunk to its one known point.
    x = space.denormalize(np.concatenate([first, np.where(np.isnan(second), first, second)])).clip(
        space.low, space.high
    )
    f, grad, notes = _run(simulator, space, x, output, store, options)
    terms = (f[:samples] - f[samples:]) ** 2 / 4
    terms = terms[np.isfinite(terms)]
    if len(terms) < 2:
        raise DistridgeError(f"Too few pairs of runs have results. {notes[0]}")
    value, error = float(terms.mean()), float(terms.std(ddof=1) / np.sqrt(len(terms)))
    if other := _first_outside(space, GAUSSIAN):
        return RidgeError(value, error, None, None, (*notes, f"No gradient: it needs Gaussian inputs, and {other}."))
    pairs = (
        np.empty((2, 0, 0))
        if grad is None
        else np.where(space.fixed, 0, grad * space.stretch(x)).reshape(2, samples, -1)
    )
    pairs = pairs[:, np.isfinite(pairs).all(axis=(0, 2))]
    if pairs.shape[1] < 2:
        reason = "No gradient: it needs the simulator's. Pass gradient=True, or gradient='central'."
        return RidgeError(value, error, None, None, (*notes, reason))
    return RidgeError(value, error, *_grassmann_gradient(pairs, basis), notes)


def poincare_bound(subspace: Spectrum, dim: int | None = None) -> float:
    """c·√(λₙ₊₁ + … + λₘ): a bound on the RMS error of the best ridge along the first n = `dim` eigenvectors.

    c is 1 if all inputs are Gaussian, and 2√m/π if all are uniform; the log kinds count as those. For other or
    dependent inputs it raises a DistridgeError. The eigenvalues are estimates, and so is the bound.

    Args:
        subspace: an `ActiveSubspace` from the simulator's own gradients.
        dim: by default the subspace's.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(2000, 2))
        >>> subspace = dr.active_subspace(dr.Samples(x, grad=x * [4, 0.5], inputs=dr.Normal()))
        >>> round(dr.poincare_bound(subspace, dim=1), 1)
        0.5
    """
    tail, inputs = _tail(subspace, dim)[0], subspace.inputs
    if not (not_gaussian := _first_outside(inputs, GAUSSIAN)):
        return tail
    if not (not_uniform := _first_outside(inputs, UNIFORM)):
        return float(2 * np.sqrt(np.count_nonzero(~inputs.fixed)) / np.pi * tail)
    found = " and ".join(dict.fromkeys([not_gaussian, not_uniform]))
    raise DistridgeError(
        f"The Poincaré constant is known only for independent inputs, all Gaussian or all uniform, but {found}. "
        "Measure the error with ridge_error, or with a model's held-out error."
    )


def stationarity_bound(subspace: Spectrum, lipschitz: float, dim: int | None = None) -> float:
    """L·(2√m + √(m − n))·√(λₙ₊₁ + … + λₘ): a bound on ‖∇R‖_F at the first n = `dim` eigenvectors.

    It needs Gaussian inputs, and `lipschitz` = L to bound the gradient's norm everywhere, in normalised inputs.
    No set of runs can establish L. Where the assumptions visibly fail, it raises a DistridgeError.

    Args:
        subspace: an `ActiveSubspace` from the simulator's own gradients.
        dim: by default the subspace's.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(2000, 2))
        >>> subspace = dr.active_subspace(dr.Samples(x, grad=np.cos(x) * [1, 0.01], inputs=dr.Normal()))
        >>> round(dr.stationarity_bound(subspace, lipschitz=1.01, dim=1), 2)
        0.02
    """
    (tail, dim), inputs = _tail(subspace, dim), int(np.sum(~subspace.inputs.fixed))
    if other := _first_outside(subspace.inputs, GAUSSIAN):
        raise DistridgeError(f"The near-stationarity bound holds only for independent Gaussian inputs, and {other}.")
    if check_number("lipschitz", lipschitz, 0) < (least := subspace.trace**0.5) * (1 - 1e-9):
        raise DistridgeError(
            f"lipschitz={lipschitz:g} does not bound the gradient, whose RMS norm in normalised inputs is {least:g}."
        )
    return float(lipschitz * (2 * np.sqrt(inputs) + np.sqrt(max(inputs - dim, 0))) * tail)


def _tail(subspace: Spectrum, dim: int | None) -> tuple[float, int]:
    """The root of the sum of the eigenvalues after the first `dim`, including those that were not computed."""
    if not isinstance(subspace, Spectrum) or subspace.method != "gradients":
        raise DistridgeError(
            "The bounds need a subspace from the simulator's own gradients, as active_subspace or model.subspace "
            "gives when the runs have them. An estimate from values sees only what its fit sees."
        )
    values = subspace.eigenvalues
    if (dim := subspace.dim if dim is None else check_count("dim", dim)) > len(values):
        raise DistridgeError(f"dim must be at most the number of eigenvalues, {len(values)}, got {dim}.")
    if dim < len(subspace.inputs) and subspace.rows_used < RUNS_PER_DIRECTION * dim:
        raise DistridgeError(
            f"A bound at dim={dim} needs at least {RUNS_PER_DIRECTION * dim} gradients, and there are "
            f"{subspace.rows_used}. With fewer, the small eigenvalues come out too small."
        )
    return float(np.sqrt(values[dim:].sum() + max(subspace.trace - values.sum(), 0))), dim


def _first_outside(inputs: InputSpace, kinds: Collection[str]) -> str | None:
    if inputs.is_dependent:
        first, second = (inputs.pairs or inputs.shares)[0][:2]
        return f"{inputs.names[first]!r} depends on {inputs.names[second]!r}"
    for name, distribution in zip(inputs.names, inputs.distributions, strict=True):
        if distribution is None or distribution.kind not in (*kinds, "fixed"):
            return f"{name!r} is {distribution or 'undeclared'}"
    return None


def _checked(inputs: Any, directions: Any) -> tuple[InputSpace, Array]:
    basis = real_array("directions", directions).astype(float)
    basis = basis[:, None] if basis.ndim == 1 else basis
    if (
        basis.ndim != 2
        or not 0 < basis.shape[1] <= len(basis)
        or not np.allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-6)
    ):
        raise DistridgeError(
            f"directions must have shape (inputs, dim) and orthonormal columns, got the shape {basis.shape}. "
            "numpy.linalg.qr makes columns orthonormal."
        )
    space = InputSpace.of(inputs, len(basis))
    return space, directions_in_input_order("directions", directions, space.names)


def _grassmann_gradient(pairs: Array, basis: Array) -> tuple[Array, Array]:
    """∇R = −E[(I − UUᵀ)∇f(z) ∇f(z′)ᵀU] by Price's theorem, from gradients (2, N, m), and its standard error."""
    along, count = pairs @ basis, pairs.shape[1]
    across = pairs - along @ basis.T
    mean = -(across[0].T @ along[1] + across[1].T @ along[0]) / (2 * count)
    square = (across[0] ** 2).T @ along[1] ** 2 + (across[1] ** 2).T @ along[0] ** 2
    square += 2 * across.prod(axis=0).T @ along.prod(axis=0)
    return mean, np.sqrt((square / (4 * count) - mean**2).clip(0) / (count - 1))


def _run(
    simulator: Any, space: InputSpace, x: Array, output: Any, store: Any, options: dict[str, Any]
) -> tuple[Array, Array | None, tuple[str, ...]]:
    """One output's values and gradients at x, NaN where a run failed, and a note of any that did."""
    access: dict[str, Any] = {"storage_options": options.get("storage_options")}
    with tempfile.TemporaryDirectory() if store is None else nullcontext() as folder:
        path = f"{folder}/runs.zarr" if store is None else store
        if Location.of(path, **access).is_vacant():
            Samples(x, np.full(len(x), np.nan), inputs=space).to_zarr(path, **access)
        elif (planned := np.asarray(open_zarr(path, **access).x)).shape != x.shape or not np.allclose(
            space.normalize(planned), space.normalize(x), rtol=0, atol=1e-6
        ):
            raise DistridgeError(f"{Location.of(path)} holds the runs of another call. Give store= a new path.")
        status = evaluate(path, simulator, **options)
        failure = f" The first: {status.failures[0].reason}" if status.failed else ""
        if not status.done:
            raise DistridgeError(f"No run of the simulator succeeded.{failure}")
        runs = open_zarr(path, **access)
        column = runs.output_index(output)
        f = np.asarray(runs.f).reshape(len(x), -1)[:, column]
        grad = None if runs.grad is None else np.asarray(runs.grad).reshape(len(x), -1, len(space))[:, column]
    # A run of several outputs is done if it has any of them.
    lacking = np.count_nonzero(~np.isfinite(f))
    note = f"{lacking:,} of {len(x):,} runs failed and were left out, which can bias the result.{failure}"
    return f, grad, (note,) if lacking else ()
