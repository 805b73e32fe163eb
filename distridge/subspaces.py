"""The call `active_subspace`."""

from typing import Any

from distridge.data.sources import as_samples
from distridge.engine.parallel import thread_map
from distridge.engine.progress import choosing
from distridge.engine.tuning import tuned_numerics
from distridge.errors import DistridgeError, check_choice, check_count
from distridge.methods import subspace
from distridge.methods.bootstrap import group_count
from distridge.methods.gradient_check import CHECK_ROWS
from distridge.methods.plan import Plan
from distridge.methods.polynomial_fit import fit_polynomial
from distridge.methods.study import DEFAULT_RANK, MOST_DENSE_INPUTS, Study
from distridge.preparation import prepare, store_notes
from distridge.results.subspace import ActiveSubspace

METHODS = ("auto", "gradients", "linear", "quadratic", "local", "ridge")
MOST_REPLICATES = 10_000
MOST_RANK = 100
PILOT_ROWS = 20_000


def active_subspace(
    source: Any,
    *,
    output: Any = None,
    bootstrap: int = 100,
    method: str = "auto",
    rank: int | None = None,
    check_gradients: bool = True,
    seed: int = 0,
    scheduler: Any = None,
) -> ActiveSubspace:
    """The eigenpairs of C = E[∇f ∇fᵀ] in normalised inputs, with bootstrap intervals.

    Args:
        source: a path or URL of a store, a `Samples`, a Zarr group or an xarray Dataset.
        output: which output, if there are several.
        bootstrap: the number of replicates. 0 gives no intervals.
        method: "gradients", or an estimate from the values: a "linear" or "quadratic" fit, "local" linear fits,
            or the gradients of the best "ridge". "auto" takes the gradients if there are any, else the quadratic
            where the runs support it, else the linear fit.
        rank: with over 1,000 inputs, how many leading eigenpairs to find: 20 by default, and at most 100.
        check_gradients: refuse gradients that a change of sign, units or order would make fit the values far better.
        seed: for the bootstrap. The same seed gives the same intervals under any chunking and scheduler.
        scheduler: a Dask Client or scheduler name. By default the current Client, else local threads.

    Cost: with gradients, one pass at O(m²) a row, bootstrap included.

    Example:
        >>> import numpy as np, distridge as dr
        >>> x = np.random.default_rng(0).normal(size=(200, 10))
        >>> active_subspace(dr.Samples(x, x.sum(axis=1), np.ones_like(x))).dim
        1
    """
    samples = as_samples(source)
    inputs, method = len(samples.inputs), check_choice("method", method, METHODS)
    if check_count("bootstrap", bootstrap, 0) > MOST_REPLICATES:
        raise DistridgeError(f"bootstrap must be at most {MOST_REPLICATES:,}, got {bootstrap:,}.")
    if inputs > MOST_DENSE_INPUTS and method not in ("auto", "gradients"):
        raise DistridgeError(f"method={method!r} is limited to {MOST_DENSE_INPUTS:,} inputs. Use the gradients.")
    if rank is not None and (inputs <= MOST_DENSE_INPUTS or check_count("rank", rank) > MOST_RANK):
        raise DistridgeError(
            f"rank is for over {MOST_DENSE_INPUTS:,} inputs, and at most {MOST_RANK}; got rank={rank} with {inputs:,}. "
            "With fewer inputs every eigenpair is found."
        )
    rank = rank or DEFAULT_RANK
    by_gradients = samples.grad is not None and method in ("auto", "gradients")
    wanted: dict[str, Any] = {
        "seed": check_count("seed", seed, 0),
        "groups": group_count(inputs if inputs <= MOST_DENSE_INPUTS else rank) if bootstrap and by_gradients else 1,
        "pilot_rows": 2 * CHECK_ROWS if by_gradients else PILOT_ROWS,
        "pilot_gradients": by_gradients,
        "rank": rank,
        "only_eigenpairs": not bootstrap,
    }
    index = samples.output_index(output)
    with tuned_numerics():
        study, _ = prepare(samples, index, scheduler, check_gradients and by_gradients, **wanted)
        if by_gradients and study.gradients is None and method == "auto" and not study.is_in_memory:
            # Every gradient turned out to be NaN, and an estimate from values needs a larger pilot.
            wanted["pilot_rows"] = PILOT_ROWS
            study, _ = prepare(samples, index, scheduler, False, **wanted)
        fields = subspace.spectrum(study, _evidence(study, method), bootstrap, thread_map)
    fields["notes"] += store_notes(samples)
    return ActiveSubspace(**fields)


def _evidence(study: Study, method: str) -> subspace.Evidence:
    if method == "gradients" or (method == "auto" and study.gradients):
        return subspace.from_gradients(study)
    if method != "ridge":
        return subspace.from_values(study, method)
    study.check_enough_values()
    outcome = fit_polynomial(study, Plan(gradient_weight=0.0, refine=True, progress=choosing))
    assert outcome.point is not None
    return subspace.from_ridge(study, outcome.settings, outcome.point)
