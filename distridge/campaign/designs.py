"""`sample` and `extend`: the points at which a campaign runs its simulator."""

import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from distridge.data.campaign_store import CampaignStore, create_campaign, writing
from distridge.data.chunk_file import ChunkedArray
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.data.reasons import DESIGN, Reasons, check_reason
from distridge.errors import DistridgeError, check_choice, check_count
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.labels import in_input_order
from distridge.numerics.space import InputSpace

DESIGNS = ("auto", "sobol", "lhs", "random")
BLOCK_VALUES = 2**19
# A Latin hypercube of more values is not held in memory.
WHOLE_HYPERCUBE_VALUES = 2**22
# Sobol's points are checked for correlated columns up to this size. With more rows they have none that matter.
MAX_CHECKED_INPUTS, MAX_CHECKED_ROWS = 1000, 2**14
STRONG_CORRELATION = 0.35
SOBOL_BITS = 30
MAX_ROWS = 2**SOBOL_BITS


def sample(
    path: Any,
    inputs: Any,
    n: int,
    *,
    design: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Create a store of `n` planned runs, for `evaluate` to carry out.

    Args:
        path: a folder or a URL.
        inputs: `Inputs`, or a mapping of names to distributions: those of distridge, or of scipy.stats.
        design: "sobol" (scrambled), "lhs" (Latin hypercube) or "random". "auto" is Sobol, unless there are so many
            inputs for `n` that some of its columns would be correlated; then it is a Latin hypercube.
        seed: for the scrambling or the draws.
        overwrite: replace a run store that is there, with its results.
        storage_options: for fsspec. They are never saved or printed.

    Example:
        >>> dr.sample("runs.zarr", {"a": dr.Uniform(0, 1), "b": dr.Normal()}, 4)
        >>> dr.open_zarr("runs.zarr").x.shape
        (4, 2)
    """
    plan_runs(Location.of(path, storage_options), inputs, n, design, seed, overwrite)


def plan_runs(location: Location, inputs: Any, n: int, kind: str, seed: int, overwrite: bool, **notes: Any) -> None:
    """`sample`, with `notes` that are stored with the design."""
    space = InputSpace.of(inputs)
    plan = {"kind": check_choice("design", kind, DESIGNS), "seed": check_count("seed", seed, least=0), "drawn": 0}
    n = check_count("n", n)
    if kind == "auto":
        plan["kind"] = "sobol" if _sobol_is_sound(len(space), n, seed) else "lhs"
    create_campaign(location, space, n, _design(space, plan, n), plan | notes | {"drawn": n}, overwrite)


def follow_design(path: Any, design: Mapping[str, Any]) -> None:
    """Add the runs that an edit to a study file's [design] asks for, or refuse an edit that cannot be followed."""
    location = Location.of(path)
    x = ChunkedArray.open(Objects.of(location.open_group(), location), "x")
    plan = x and x.metadata.get("attributes", {}).get("design")
    if not plan:
        return
    for key in ("kind", "seed"):
        if design.get(key, "auto") not in ("auto", plan[key]):
            raise DistridgeError(
                f"{location} was planned with {key} = {plan[key]!r}, and [design] has {design[key]!r}. Change it "
                "back, or name a new store."
            )
    # `asked` is the n that the study file had, which -n and --extend leave as it is.
    n, asked = design.get("n"), plan.get("asked")
    if n in (None, asked):
        return
    if asked and n < plan["drawn"]:
        raise DistridgeError(
            f"n in [design] is now {n}, but {location} has {plan['drawn']} runs of that design, and none is ever "
            "removed. Raise n, or name a new store."
        )
    with writing(location) as store:
        _draw(store, max(0, check_count("n", n) - plan["drawn"]), asked=n)


def extend(
    path: Any,
    n: int | None = None,
    x: Any = None,
    *,
    reason: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Add planned runs to a store, and keep what is done. Give one of `n` and `x`.

    Args:
        path: the store, whose file system takes `storage_options`.
        n: this many more rows of the design. Sobol and random ones go on as if planned at once, and a Latin
            hypercube gets a second one. A store that has no design gets Sobol points.
        x: points of your own in physical units: (rows, m), one row, or a mapping or DataFrame by input name.
            By name, a category is its label and a fixed input may be left out. In an array, it is the label's position.
        reason: a word that says why you chose `x`, which then counts in no statistic. Leave it out for random draws.

    Example:
        >>> dr.sample("runs.zarr", {"a": dr.Uniform(0, 1), "b": dr.Normal()}, 4)
        >>> dr.extend("runs.zarr", x={"a": 0.5, "b": [-1, 1]})
        >>> dr.status("runs.zarr").pending
        6
    """
    if (n is None) == (x is None):
        raise DistridgeError("extend needs either n, for more rows of the design, or x, for points of your own.")
    if check_reason(reason) and x is None:
        raise DistridgeError("reason is for points of your own, as x. More rows of the design need none.")
    with writing(Location.of(path, storage_options)) as store:
        if n is not None:
            return _draw(store, check_count("n", n))
        points = own_points(store.ledger.inputs, x)
        if reason:
            store.append_chosen(points, Reasons.of([reason] * len(points)))
        else:
            store.append([points])


def _draw(store: CampaignStore, rows: int, **notes: Any) -> None:
    attributes = store.ledger.arrays["x"].metadata.get("attributes", {})
    plan = attributes.get("design", {"kind": "sobol", "seed": int(store.ledger.stamp["id"][:8], 16), "drawn": 0})
    reasons = store.ledger.reasons()
    # A goal may have drawn from the sequence too.
    start = reasons.drawn if DESIGN in reasons.words else plan["drawn"]
    blocks = _design(store.ledger.inputs, plan | {"drawn": start}, rows) if rows else ()
    store.append(blocks, design=plan | notes | {"drawn": plan["drawn"] + rows})


def design_rows(space: InputSpace, seed: int, drawn: int, rows: int, size: int | None = None) -> Array:
    """The Sobol points after the first `drawn`, or those of the hypercube that `sample` prefers for `size` rows."""
    if size and drawn + rows <= size and not _sobol_is_sound(len(space), size, seed):
        return np.vstack(list(_design(space, {"kind": "lhs", "seed": seed, "drawn": 0}, size)))[drawn : drawn + rows]
    blocks = _design(space, {"kind": "sobol", "seed": seed, "drawn": drawn}, rows)
    return np.vstack([np.empty((0, len(space))), *blocks])


def _design(space: InputSpace, plan: Mapping[str, Any], rows: int) -> Iterator[Array]:
    """The next rows of a design, in blocks. What is wrong with the request is raised at once."""
    from scipy.stats import qmc

    inputs, seed, drawn = len(space), plan["seed"], plan["drawn"]
    space.quantile(np.full(inputs, 0.5))
    if drawn + rows > MAX_ROWS:
        raise DistridgeError(f"A design has at most {MAX_ROWS:,} rows, got {drawn + rows:,}.")
    if plan["kind"] == "sobol" and inputs > qmc.Sobol.MAXDIM:
        raise DistridgeError(f"A Sobol design has at most {qmc.Sobol.MAXDIM:,} inputs, got {inputs:,}. Use 'lhs'.")
    height = max(1, BLOCK_VALUES // inputs)
    sizes = [min(height, rows - first) for first in range(0, rows, height)]
    cube = {"sobol": _sobol, "lhs": _hypercube, "random": _random}[plan["kind"]](inputs, seed, drawn, sizes)
    return (_finite(space, block) for block in cube)


@lru_cache(maxsize=8)
def _sobol_is_sound(inputs: int, rows: int, seed: int) -> bool:
    """Whether no two columns are correlated both strongly and more than in a random design."""
    if inputs > MAX_CHECKED_INPUTS:
        return False
    if inputs == 1 or not 2 < rows <= MAX_CHECKED_ROWS:
        return True
    correlation = np.corrcoef(next(_sobol(inputs, seed, 0, [rows])).T) - np.eye(inputs)
    return bool(np.abs(correlation).max() < max(STRONG_CORRELATION, np.sqrt(4 * np.log(inputs) / rows)))


def _sobol(inputs: int, seed: int, drawn: int, sizes: list[int]) -> Iterator[Array]:
    from scipy.stats import qmc

    engine = qmc.Sobol(inputs, bits=SOBOL_BITS, rng=seed)
    if drawn:
        engine.fast_forward(drawn)
    for size in sizes:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")
            block = engine.random(size)
        # The middle of each cell, as a point at exactly 0 would lie absurdly far out in a tail.
        block += 0.5**SOBOL_BITS / 2
        yield block


def _random(inputs: int, seed: int, drawn: int, sizes: list[int]) -> Iterator[Array]:
    generator = np.random.Generator(np.random.PCG64(seed).advance(drawn * inputs))
    return (generator.random((size, inputs)) for size in sizes)


def _hypercube(inputs: int, seed: int, drawn: int, sizes: list[int]) -> Iterator[Array]:
    from scipy.stats import qmc

    generator, rows = np.random.default_rng([seed, drawn]), sum(sizes)
    if rows * inputs <= WHOLE_HYPERCUBE_VALUES:
        yield qmc.LatinHypercube(inputs, rng=generator).random(rows)
        return
    keys = generator.integers(2**63, size=(inputs, 4, 2), dtype=np.uint64)
    first = 0
    for size in sizes:
        numbers = np.arange(first, first + size, dtype=np.uint64)
        strata = np.column_stack([_permuted(numbers, rows, key) for key in keys])
        yield (strata + generator.random((size, inputs))) / rows
        first += size


def _permuted(numbers: Array, count: int, key: Array) -> Array:
    """Where a random permutation of range(count) takes these numbers, without that permutation in memory.

    Each round is a bijection of the numbers below a power of two. One that lands past `count` goes round again.
    """
    bits = max(2, (count - 1).bit_length())
    for factor, offset in key:
        numbers = (numbers * (factor | np.uint64(1)) + offset) & np.uint64(2**bits - 1)
        numbers ^= numbers >> np.uint64(bits // 2)
    if (outside := numbers >= count).any():
        numbers[outside] = _permuted(numbers[outside], count, key)
    return numbers


def _finite(space: InputSpace, cube: Array) -> Array:
    with np.errstate(over="ignore"):
        x = space.quantile(cube)
    if not np.isfinite(x).all():
        column = int(np.argmin(np.isfinite(x).all(axis=0)))
        raise DistridgeError(
            f"{space.distributions[column]} for {space.names[column]!r} gives values that are not finite. "
            "Check its parameters."
        )
    return x


def own_points(space: InputSpace, x: Any) -> Array:
    points = real_array("x", in_input_order(x, space)).astype(float)
    if points.ndim < 2:
        points = points.reshape(-1, 1) if len(space) == 1 else points.reshape(1, -1)
    if points.ndim != 2 or points.shape[1] != len(space) or not len(points):
        raise DistridgeError(f"x must have shape (rows, {len(space)}) for {list(space.names)}, got {np.shape(x)}.")
    if len(bad := np.argwhere(~np.isfinite(space.warp(points)))):
        row, column = bad[0]
        raise DistridgeError(
            f"Row {row} of x has {points[row, column]:g} for {space.names[column]!r}. Inputs must be finite, and "
            "above 0 for the log kinds."
        )
    space.check_levels(points)
    space.check_shares(points)
    return space.snapped(points)
