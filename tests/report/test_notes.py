"""The page sorts a model's stored notes by their words, so each phrase is held against the note that has it."""

from dataclasses import replace

import numpy as np
import pytest
from goals import rehearse

import distridge as dr
from distridge.adaptive.exploration import Exploration
from distridge.plot.failed_runs import locate
from distridge.report import distrust
from distridge.training import field_basis

PLANE = {"dim": 1, "degree": 1, "smoothing": 0, "validate": True}
BOX = dr.Uniform(-1, 1)
X = np.random.default_rng(0).uniform(-1, 1, (150, 5))
F = X.sum(axis=1)


def with_chosen_runs(_):
    return dr.fit(dr.Samples(X, F, inputs=BOX, reasons=["design"] * 140 + ["optimum"] * 10), **PLANE)


def explored(_):
    goal = Exploration(tolerance=0.1, search="quick", profile="polynomial")
    return goal.result(rehearse(goal, lambda x: x[0] + x[1], {"a": BOX, "b": BOX}, 40, 10))


def of_many_directions(_):
    return dr.fit(dr.Samples(X, (X**2).sum(axis=1), 2 * X, inputs=BOX), degree=2, smoothing=0, gradient_weight=0)


def undeclared(_):
    return dr.fit(dr.Samples(X, F), **PLANE)


def without_gradients(_):
    return dr.fit(dr.Samples(X, F, np.nan * X, inputs=BOX), **PLANE)


def too_many_curves(monkeypatch):
    monkeypatch.setattr(field_basis, "KEPT_VALUES", 20_000)
    return dr.fit(dr.Samples(X, {"curve": np.outer(F, [1, 2, 3])}, inputs=BOX), **PLANE)


MODELS = with_chosen_runs, explored, of_many_directions, undeclared, without_gradients, too_many_curves


@pytest.mark.parametrize(("words", "fitted"), list(zip(distrust.OF_METHOD, MODELS, strict=True)))
def test_a_note_on_the_method_is_no_doubt(words, fitted, monkeypatch):
    doubts, remarks = distrust.of_model(fitted(monkeypatch), None)
    assert any(words in remark for remark in remarks)
    assert not any(words in doubt for doubt in doubts)


@pytest.mark.parametrize("values", [F, np.outer(F, [1, 2, 3])])
def test_rows_left_out_are_a_doubt_unless_failures_account_for_them(values):
    values = values.copy()
    values[:3] = np.nan
    runs = dr.Samples(X, {"f": values}, inputs=BOX)
    model, failures = dr.fit(runs, **PLANE), locate(runs, "f", None)
    (note,) = model.report.notes
    assert note in distrust.of_model(model, replace(failures, failed=2))[0]
    assert distrust.of_model(model, failures) == ([distrust.of_failures(failures)], [note])
