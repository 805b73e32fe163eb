"""Rows that the others contradict, such as the garbage of a diverged run.

Standing out is not enough: so do the rows of a heavy tail, and of a rare mode of failure. But those lie among rows
that stand out too, or beyond all others, in some view of the inputs. Garbage lies among ordinary rows in every view.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs, semidefinite_cholesky, solve_factored
from distridge.reductions.extremes import gradient_norms
from distridge.reductions.rows import Rows
from distridge.training.sampling import shuffled_ranks

MIN_ROWS = 12
# Sizes are in units of the size that nine tenths of the rows stay within. A row stands out if its size is above
# FENCE, and it or a smaller one that is above FENCE too has GAP times the size of the next.
FENCE, GAP = 5.0, 2.5
GROSS = 100.0
# A row stays if chance would give it such company this rarely, over the root of how many times it outdoes the rest.
BENEFIT_OF_DOUBT, SURE = 0.15, 1e-5
NEIGHBOURS = np.array([1, 2, 3, 5, 8, 16, 32, 64])
VIEWED_INPUTS = 6
COMPARED_ROWS = 1000
TAIL_ROWS, RARE_GAP = 15, 0.01
TREND_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class SetAside:
    """The numbers of the rows whose `values` are not used, and of those of which only the `gradients` are not."""

    values: Array = field(default_factory=lambda: np.empty(0, np.intp))
    gradients: Array = field(default_factory=lambda: np.empty(0, np.intp))

    def __bool__(self) -> bool:
        return bool(len(self.values) or len(self.gradients))

    def __or__(self, other: "SetAside") -> "SetAside":
        values = np.union1d(self.values, other.values)
        return SetAside(values, np.setdiff1d(np.union1d(self.gradients, other.gradients), values))


@dataclass(frozen=True)
class Ordinary:
    """The median value, and the distance from it and the gradient's norm that nine tenths of the rows stay within."""

    centre: float
    reach: float
    steepness: float

    @classmethod
    def of(cls, rows: Rows) -> "Ordinary":
        centre, steepness = float(np.median(rows.f)), np.inf
        if rows.grad is not None and np.count_nonzero(rows.grad_weights) >= MIN_ROWS:
            steepness = usual_size(gradient_norms(rows.grad)[rows.grad_weights > 0])
        return cls(centre, usual_size(np.abs(rows.f - centre)), steepness)


def usual_size(sizes: Array) -> float:
    """What nine tenths of the sizes, or all but four, stay within. If that is 0, nothing stands out."""
    return float(np.quantile(sizes, min(0.9, 1 - 4 / max(len(sizes), 8)), method="lower")) or np.inf


def contradicted(rows: Rows, ordinary: Ordinary, chosen: Array) -> SetAside:
    """Among rows with normalised inputs, by the sizes of their values and gradients alone.

    A goal seeks what stands out, so the rows that it has `chosen` go only if they are grossly out.
    """
    found = _contradicted(rows, ordinary)
    if not (found and len(chosen)):
        return found
    gross = _contradicted(rows, Ordinary(ordinary.centre, GROSS * ordinary.reach, GROSS * ordinary.steepness))
    of_draws = SetAside(np.setdiff1d(found.values, chosen), np.setdiff1d(found.gradients, chosen))
    return of_draws | SetAside(np.intersect1d(gross.values, chosen), np.intersect1d(gross.gradients, chosen))


def _contradicted(rows: Rows, ordinary: Ordinary) -> SetAside:
    if len(rows) < MIN_ROWS:
        return SetAside()
    offsets = (rows.f - ordinary.centre) / ordinary.reach
    garbage = unsupported(rows, offsets) | unsupported(rows, -offsets)
    found = SetAside(rows.numbers[garbage])
    if rows.grad is None or ordinary.steepness == np.inf:
        return found
    rows = rows[~garbage & (rows.grad_weights > 0)] if garbage.any() or rows.has_grad is not None else rows
    assert rows.grad is not None
    steep = unsupported(rows, gradient_norms(rows.grad) / ordinary.steepness, rows.f)
    return found | SetAside(gradients=rows.numbers[steep])


def unsupported(rows: Rows, size: Array, view: Array | None = None, fence: float = FENCE) -> Array:
    """Marks the rows whose `size` stands out with nothing to back it. `view` (N,) is one more way to look."""
    # Few rows can be near a gap, and it is far cheaper to look among those first.
    near = np.flatnonzero(size > fence / GAP)
    if not len(near) or not has_gap(size[near][_descending(rows.x[near], size[near])], fence):
        return np.zeros(len(rows), bool)
    order = _descending(rows.x, size)
    ordered = size[order]
    gaps = np.flatnonzero((ordered[:-1] > fence) & (ordered[:-1] > GAP * ordered[1:]))
    gaps = np.array([place for place in gaps.tolist() if not _is_like_the_tail(ordered, place)])
    if not len(gaps):
        return np.zeros(len(rows), bool)
    count = gaps[-1] + 1
    views = _views(rows[order], count, None if view is None else view[order])
    chance = np.min([_chance(points, count, trials) for points, trials in views], axis=0)
    # Garbage must outdo the largest row that stays, as it would otherwise decide no more than that one does.
    level = max(ordered[count], 1.0)
    for row in range(count - 1, -1, -1):
        if chance[row] < max(BENEFIT_OF_DOUBT * (level / ordered[row]) ** 0.5, SURE):
            level = ordered[row]
    return size > max(GAP * level, fence)


def has_gap(sizes: Array, fence: float = FENCE) -> bool:
    """Whether one of the sizes is beyond the fence, and far beyond the next."""
    ordered = np.sort(np.append(sizes[sizes > fence / GAP], 0))
    return bool(((ordered[1:] > fence) & (ordered[1:] > GAP * ordered[:-1])).any())


def _descending(x: Array, size: Array) -> Array:
    """The largest row at each point, largest first. A repeat of a row is no second opinion."""
    order = np.argsort(-size, kind="stable")
    return order[np.sort(np.unique(shuffled_ranks(x, 0)[order], return_index=True)[1])]


def _is_like_the_tail(ordered: Array, place: int) -> bool:
    """Whether a Pareto tail like that of the next sizes could leave such a gap after this place (Hill, 1975)."""
    tail = ordered[place + 1 :][: min(TAIL_ROWS, len(ordered) // 4) + 1]
    if len(tail) < 2 or tail[-1] <= 0:
        return False
    heaviness = np.log(tail[:-1] / tail[-1]).mean()
    return bool((place + 1) * np.log(ordered[place] / tail[0]) < -np.log(RARE_GAP) * heaviness)


def _views(rows: Rows, count: int, view: Array | None) -> Iterator[tuple[Array, int]]:
    """Coordinates (N, 1 to 3) of rows that descend in size, and among how many such views each was picked."""
    x, inputs = rows.x - rows.x.mean(axis=0), rows.x.shape[1]
    deviation = x.std(axis=0)
    x /= np.where(deviation > 0, deviation, 1)
    # The inputs in which the largest rows lie furthest out, or closest together.
    largest = x[: count + 1]
    telling = np.argsort(-np.abs(np.log((largest[:count] ** 2).mean(axis=0) + 0.1)) * (deviation > 0))[:VIEWED_INPUTS]
    closest = np.argsort(np.where(deviation > 0, largest[: max(count, 2)].std(axis=0), np.inf))[:3]
    yield from ((x[:, [column]], inputs + 6) for column in np.union1d(telling, closest))
    yield from ((x[:, closest[:size]], inputs**size) for size in (2, 3))
    yield np.linalg.norm(x, axis=1)[:, None], 6
    trend = x @ _trend(replace(rows, x=x)[count:])
    yield from ((each, 6) for each in (trend[:, :1], trend[:, 1:2], np.abs(trend[:, 1:2]), trend))
    if count > 2:
        # Along the mean of the other rows that stand out.
        yield (x @ largest[:count].sum(axis=0) - (np.arange(len(x)) < count) * np.vecdot(x, x))[:, None], 6
    if view is not None:
        yield view[:, None], 6


def _trend(rows: Rows) -> Array:
    """(m, 3): along which the rank of these descending rows changes most: its slope, and its two main curvatures."""
    rows = rows[:: max(1, rows.x.size // TREND_VALUES)]
    x, scores = rows.x, -special.ndtri((np.arange(len(rows)) + 0.5) / len(rows))
    # In the rows' own span, which is the smaller space where they are wide.
    basis = np.linalg.qr(x.T)[0] if x.shape[1] > len(x) else np.eye(x.shape[1])
    x = x @ basis
    slope = solve_factored(semidefinite_cholesky(x.T @ x, 0.3 * x.shape[1]), scores @ x)
    hessian = (x.T * (scores - x @ slope)) @ x
    curved = eigenpairs(hessian @ hessian)[1][:, [0, min(1, len(slope) - 1)]]
    return basis @ np.column_stack([slope / (np.linalg.norm(slope) or 1), curved])


def _chance(points: Array, count: int, trials: int) -> Array:
    """For the first `count` of some points that descend in size, how likely a random place is to have such company."""
    from scipy.spatial import KDTree

    total = len(points)
    reach = NEIGHBOURS[(total > 2 * NEIGHBOURS) | (NEIGHBOURS == 1)]
    # Ties must not be broken by the order, which is that of the sizes.
    tree = KDTree(points + 1e-9 * points.std() * np.random.default_rng(0).standard_normal(points.shape))
    # Among others that stand out, ...
    met = np.cumsum(tree.query(tree.data[:count], list(range(2, reach[-1] + 2)))[1] < count, axis=1)[:, reach - 1]
    tails = special.betainc(np.maximum(met, 1), reach - met + 1, (count - 1) / (total - 1))
    chance = 2 * trials * np.where(met > 0, tails, 1).min(axis=1)
    # ... or where the sizes around are higher than around nearly any other row, ...
    company = np.log1p(tree.query(tree.data[: max(COMPARED_ROWS, 2 * count)], [2, 3, 4])[1].clip(count)).sum(axis=1)
    better = np.searchsorted(np.sort(company[count:]), company[:count])
    # Rows past those compared are smaller, and can have better company only if this is no smaller than they.
    beaten = np.maximum(better + 1, (np.exp(company[:count] / 3) - count) * (total > len(company)))
    chance = np.minimum(chance, 3 * beaten / total)
    # ... or beyond every ordinary row, none of which can then contradict it.
    for side in (points[:, 0], -points[:, 0]) if points.shape[1] == 1 else ():
        beyond = side[:count] > side[count:].max()
        share = special.betainc(max(beyond.sum(), 1), count - beyond.sum() + 1, 1 / total)
        chance[beyond] = np.minimum(chance[beyond], 2 * trials * share)
    return chance
