"""The space-filling rows with which a goal starts."""

from distridge.adaptive.history import History
from distridge.adaptive.proposer import Proposal
from distridge.campaign.designs import design_rows
from distridge.data.reasons import DESIGN, Reasons


def first_design(history: History, count: int, seed: int, size: int | None = None) -> Proposal:
    """The next `count` points of the scrambled Sobol design that `sample` draws with this seed.

    Every row that nobody chose counts as drawn, so no point comes twice. `size` is the number of such rows that the
    goal aims at. With it, they come from a Latin hypercube where `sample`'s would: for few rows of many inputs.
    """
    drawn = Reasons(history.reasons, history.scores).drawn
    return Proposal(design_rows(history.inputs, seed, drawn, count, size), [DESIGN] * count)
