"""Drives a goal's proposer in memory, with no store and no child process, and has a simple one to test the loop."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from distridge.adaptive import reading
from distridge.adaptive.design import first_design
from distridge.adaptive.loop import answer
from distridge.adaptive.proposer import Progress, Proposal
from distridge.engine.tuning import tuned_numerics
from distridge.numerics.space import InputSpace
from distridge.simulators.base import Function, Request
from distridge.simulators.results import call


class Walk:
    """A goal that fits nothing: `first` rows of design, and then random steps from the least run so far.

    A step's score is its first input. `seen` has each history that it was asked with.
    """

    kind = "walk"

    def __init__(self, output=None, first=4, seed=0):
        self.output, self.first, self.seed, self.seen = output, first, seed, []
        self.settings = {"output": output}

    def check(self, history):
        history.column(self.output)

    def propose(self, history, count, left):
        self.seen.append(history)
        if len(history) < self.first or not history.done.any():
            return first_design(history, count, self.seed)
        space, best = history.inputs, history.z[np.nanargmin(history.values(self.output))]
        steps = np.random.default_rng([self.seed, len(history)]).normal(size=(count, len(space)))
        x = space.denormalize(0.8 * best + 0.2 * np.tanh(steps))
        return Proposal(x, ["step"] * count, x[:, 0], {"rows": len(history) + count})

    def progress(self, history):
        least = np.nanmin(history.values(self.output))
        return Progress(f"least {least:.3g}", least)

    def result(self, history):
        return SimpleNamespace(history=history, to_dict=dict)


def pursue(path, simulator, walk, **options):
    """The history that a real campaign ends with."""
    return answer(path, simulator, walk, **options).history


def blank_history(inputs):
    return reading.blank_history(InputSpace.of(inputs))


@tuned_numerics()
def rehearse(proposer, function, inputs, budget, batch, gradient=False):
    """The history of a synchronous campaign. `function` takes one row, and returns what a simulator may."""
    history, simulator, outcomes = blank_history(inputs), Function(function), []
    request = Request.of(history.inputs, None, gradient, False)
    simulator.check(request)
    while left := budget - len(history):
        proposal = proposer.propose(history, min(batch, left), left)
        if proposal.notes is not None:
            history = replace(history, notes=proposal.notes)
        if not len(proposal.x):
            break
        assert len(proposal.x) == len(proposal.reasons) <= min(batch, left)
        outcomes += [call(simulator, row[None].copy(), request, None) for row in proposal.x]
        history = _extended(history, proposal, outcomes)
    return history


def _extended(history, proposal, outcomes):
    x = np.vstack([history.x, proposal.x])
    done = np.array([not each.reason and np.isfinite(each.values).any() for each in outcomes])
    results = [outcomes[row] for row in np.flatnonzero(done)]
    layout = results[0].layout if results else history.layout
    f, grad = np.full((len(x), layout.width), np.nan), None
    if results:
        f[done] = np.vstack([each.values for each in results])
    if results and results[0].grad is not None:
        grad = np.full((*f.shape, x.shape[1]), np.nan)
        grad[done] = np.vstack([each.grad for each in results])
    scores = np.append(history.scores, np.full(len(proposal.x), np.nan) if proposal.scores is None else proposal.scores)
    reasons = np.append(history.reasons, proposal.reasons)
    return replace(history, layout=layout, x=x, f=f, grad=grad, done=done, failed=~done, reasons=reasons, scores=scores)
