"""Whether the gradients belong to the values, or would after a change of sign, units or column order.

Between two runs, f₂ − f₁ ≈ ½(∇f₁ + ∇f₂)·(x₂ − x₁). That is exact for quadratics and needs no fit, so it works for
even functions and with fewer runs than inputs. A poor match alone proves nothing, as the function may oscillate:
only a named correction that matches much better does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import semidefinite_cholesky, solve_factored
from distridge.reductions.rows import Rows
from distridge.training.sampling import shuffled_ranks
from distridge.training.survey import Surveyed

CHECK_ROWS, CHECK_VALUES = 600, 200_000
MIN_ROWS = 8
# A correction must alter columns by more than adjoint solvers err, ...
MIN_CHANGE = 0.4
# ... explain half the differences' variance, leave at most this share of the error, and do so consistently.
ERROR_LEFT = 0.7
SIGNIFICANCE = 5.0
MAX_SEARCHED_INPUTS, MAX_SWAPS = 300, 8
# Gradients that miss less of the differences' variance than this are not wholly out of order.
DISORDER = 0.1
UNSEEN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Pairs:
    first: Array
    second: Array
    step: Array
    rise: Array

    def terms(self, grad: Array) -> Array:
        """(pairs, m): each input's share of the rise that these gradients predict."""
        return self.mean(grad) * self.step

    def mean(self, grad: Array) -> Array:
        mean = grad.take(self.first, 0)
        mean += grad.take(self.second, 0)
        mean *= 0.5
        return mean


def check_gradients(surveyed: Surveyed) -> list[str]:
    """Raises if a correction is called for. Gives a note if the values change in a way that the gradients miss."""
    pilot, notes = surveyed.data.pilot, list[str]()
    rows = pilot if pilot.has_grad is None else pilot[pilot.grad_weights > 0]
    if rows.grad is None or len(rows) < MIN_ROWS:
        return notes
    ranks, firsts = np.unique(shuffled_ranks(rows.x, 0), return_index=True)
    rows = rows[firsts[ranks < min(CHECK_ROWS, max(4 * MIN_ROWS, CHECK_VALUES // rows.x.shape[1]))]]
    assert rows.grad is not None
    if len(rows) < MIN_ROWS:
        return notes
    for pairs in _pairings(rows):
        given = pairs.rise - pairs.terms(rows.grad).sum(axis=1)
        if given @ given <= 1e-4 * (pairs.rise @ pairs.rise):
            return notes
        found = [
            (error, advice)
            for advice, corrected in _corrections(surveyed, rows, pairs)
            if (error := _error_if_convincing(pairs, rows.grad, corrected, given)) is not None
        ]
        if found:
            # The simplest explanation, unless a later one is far better.
            error, advice = next(entry for entry in found if entry[0] <= 2 * min(found)[0])
            size = pairs.rise @ pairs.rise
            raise DistridgeError(
                f"The gradients of {surveyed.plan.output} do not match its values: {advice} Between runs they miss "
                f"the change in value by {np.sqrt(given @ given / size):.0%}, and by {np.sqrt(error / size):.0%} "
                "once corrected. If they are right as they are, pass check_gradients=False."
            )
        notes = notes or _unseen_change(pairs, given, surveyed)
    return notes


def _unseen_change(pairs: Pairs, missed: Array, surveyed: Surveyed) -> list[str]:
    """A jump has no gradient, so C misses it. What the gradients leave of the rises then follows one input's steps."""
    explained = (missed @ pairs.step) ** 2 / (np.vecdot(pairs.step.T, pairs.step.T) + 1e-300)
    explained[surveyed.data.without_derivative] = 0
    names, best = surveyed.scaling.inputs.names, int(explained.argmax())
    if explained[best] < max(UNSEEN_SHARE * (pairs.rise @ pairs.rise), SIGNIFICANCE**2 * np.mean(missed**2)):
        return []
    # What curvature leaves goes as the cube of the step, so short steps lack it. A jump's share does not fall.
    step = pairs.step[:, best]
    short = step * (np.abs(step) <= np.median(np.abs(step)))
    if abs(missed @ short) * (step @ step) < 0.5 * abs(missed @ step) * (short @ short):
        return []
    return [
        f"The values change along {names[best]} in a way that the gradients do not show, as at a jump. "
        "The gradients' eigenvectors miss that; active_subspace(method='ridge') and fit go by the values too."
    ]


def _pairings(rows: Rows) -> Iterator[Pairs]:
    """Random pairs, which noise in the values disturbs least, then nearest ones, which curvature does."""
    first = np.arange(len(rows))
    distances = rows.x @ rows.x.T
    distances *= -2
    distances += np.vecdot(rows.x, rows.x)
    np.fill_diagonal(distances, np.inf)
    for second in (np.roll(first, 1), distances.argmin(axis=1)):
        one, other = np.divmod(np.unique(np.minimum(first, second) * len(rows) + np.maximum(first, second)), len(rows))
        if len(one) >= MIN_ROWS:
            yield Pairs(one, other, rows.x[other] - rows.x[one], rows.f[other] - rows.f[one])


def _error_if_convincing(pairs: Pairs, grad: Array, corrected: Array, given: Array) -> float | None:
    residual = pairs.rise - np.vecdot(pairs.mean(corrected), pairs.step)
    error = float(residual @ residual)
    if not error < min(ERROR_LEFT * (given @ given), 0.5 * (pairs.rise @ pairs.rise)):
        return None
    sizes = np.maximum(np.linalg.norm(grad, axis=0), np.linalg.norm(corrected, axis=0))
    changed = np.linalg.norm(corrected - grad, axis=0) > MIN_CHANGE * sizes
    # Merely muting an oscillating column also matches better, and is no correction.
    muted = residual + pairs.terms(corrected)[:, changed].sum(axis=1)
    if not error < ERROR_LEFT * (muted @ muted):
        return None
    wins = (given**2 - residual**2) / (given**2 + residual**2 + 1e-300)
    return error if wins.mean() * np.sqrt(len(wins)) > SIGNIFICANCE * max(wins.std(), 0.5) else None


def _corrections(surveyed: Surveyed, rows: Rows, pairs: Pairs) -> Iterator[tuple[str, Array]]:
    """Advice, and the standard gradients after following it."""
    assert rows.grad is not None
    grad, scaling, inputs = rows.grad, surveyed.scaling, surveyed.scaling.inputs
    yield "their sign looks reversed. Negate grad.", -grad

    stretch = inputs.stretch(inputs.denormalize(rows.x + scaling.origin))
    to_standard = stretch if scaling.physical_gradients else np.ones_like(grad)
    if not scaling.physical_gradients:
        advice, rescaled = "they look like physical units. Pass grad_units='physical'", grad * stretch
    else:
        half_range = (surveyed.findings.x.high - surveyed.findings.x.low) / 2
        stretch = np.where(inputs.declared & ~inputs.fixed, stretch, np.where(half_range > 0, half_range, 1))
        remedy = "Pass" if inputs.declared.all() else "Declare the inputs' distributions and pass"
        advice, rescaled = f"they look like normalised units. {remedy} grad_units='normalized'", grad / stretch
    yield f"{advice}.", rescaled
    yield f"{advice}, and negate grad, as their sign looks reversed too.", -rescaled

    terms = pairs.terms(grad)
    predicted = terms.sum(axis=1)
    if predicted.any():
        factor = (pairs.rise @ predicted) / (predicted @ predicted)
        if not 0.55 < factor < 1.8:
            yield f"their units look wrong by a constant factor. Multiply grad by roughly {factor:.1g}.", factor * grad

    column = int(np.argmin((pairs.rise - predicted) @ terms + (terms**2).sum(axis=0)))
    flipped = grad * np.where(np.arange(len(inputs)) == column, -1, 1)
    yield f"the sign for input {inputs.names[column]!r} looks reversed. Negate that column of grad.", flipped

    # Columns were mixed up as the user stored them, in the user's units.
    stored = np.divide(grad, to_standard, out=np.zeros_like(grad), where=to_standard > 0)
    missed = pairs.rise - predicted
    for order in _orders(pairs, stored, to_standard, missed @ missed):
        moved = np.flatnonzero(order != np.arange(len(order)))
        if not len(moved) or surveyed.data.without_derivative[moved].any():
            continue
        if len(moved) == 2:
            one, other = (inputs.names[column] for column in moved)
            advice = f"the columns for {one!r} and {other!r} look swapped. Put grad's columns in the order of x's."
        else:
            example = f", as in grad[..., {order.tolist()}]" if len(order) <= 30 else ""
            advice = f"their columns look out of order. Put them in the order of x's{example}."
        yield advice, stored[:, order] * to_standard


def _orders(pairs: Pairs, stored: Array, to_standard: Array, error: float) -> Iterator[Array]:
    """Column orders worth a try: the best single swap, the usual mishaps, and a search from the values' slopes.

    `error` is that of the given order.
    """
    count = stored.shape[1]
    natural, alphabetical = np.arange(count), np.argsort(np.arange(1, count + 1).astype(str))
    gradient, step = pairs.mean(stored), pairs.step * pairs.mean(to_standard)
    swaps = partial(_swaps, gradient=gradient, step=step, rise=pairs.rise, wanted=ERROR_LEFT * error)
    from_natural = swaps(natural)
    if 1 < count <= MAX_SEARCHED_INPUTS:
        yield from islice(from_natural, 1)
    if error <= DISORDER * (pairs.rise @ pairs.rise):
        return
    yield from (natural[::-1], alphabetical, np.argsort(alphabetical))
    yield from (np.roll(natural, shift) for shift in (1, -1, count // 2))
    if 1 < count <= min(MAX_SEARCHED_INPUTS, len(step) // 4):
        yield from list(from_natural)[-1:]
        gram = pairs.step.T @ pairs.step
        slopes = solve_factored(semidefinite_cholesky(gram, 1e-12 * gram.trace()), pairs.rise @ pairs.step)
        slopes /= np.maximum(to_standard.mean(axis=0), 1e-300)
        by_slope = np.argsort(gradient.mean(axis=0))[np.argsort(np.argsort(slopes))]
        yield [by_slope, *swaps(by_slope)][-1]


def _swaps(order: Array, gradient: Array, step: Array, rise: Array, wanted: float) -> Iterator[Array]:
    """The order after each of the best swaps in turn, while there is hope that they bring the error to that `wanted`.

    Swapping columns a and b changes the prediction by −(G_a − G_b)(s_a − s_b), so all swaps are a few products.
    """
    squares = (gradient**2).T @ step**2
    for left in range(MAX_SWAPS, 0, -1):
        g = gradient[:, order]
        own = g * step
        residual = rise - own.sum(axis=1)
        overlap = own.T @ own
        crossed = (g * (own + residual[:, None])).T @ step + (own * step).T @ g
        change = (2 * residual @ own + overlap.diagonal())[:, None] + squares[order] + 2 * (overlap - crossed)
        one, other = np.unravel_index(np.argmin(change + change.T), change.shape)
        gain, error = -change[one, other] - change[other, one], residual @ residual
        if gain < max(0.05 * error, (error - wanted) / left):
            return
        order = order.copy()
        order[[one, other]] = order[[other, one]]
        yield order
