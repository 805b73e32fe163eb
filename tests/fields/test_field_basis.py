"""The principal components, from sums over blocks of runs."""

from functools import reduce

import numpy as np
import pytest
from curves import height, points, runs
from hypothesis import given
from hypothesis import strategies as st

from distridge.preparation import survey_plan
from distridge.reductions.rows import Rows
from distridge.training import field_basis


def components(x, values, weight=None, cuts=(), screen=True):
    rows = Rows(x, values, None, weight, np.arange(len(x)))
    blocks = [rows[part] for part in np.split(np.arange(len(x)), sorted(cuts))]
    plan = survey_plan(runs(x, values), 0, seed=0, pilot_rows=len(x), pilot_gradients=False, screen=screen)
    return field_basis.principal_components(lambda how: reduce(how.merge, map(how.summarise, blocks)), plan)


def bumps(x, count):
    return 1e3 + np.exp(-(((np.linspace(-1, 1, count) - 0.3 * x[:, :1]) / (0.6 + 0.1 * x[:, 1:2])) ** 2))


@given(st.sampled_from([30, 600]), st.lists(st.integers(0, 40), max_size=3))
def test_they_are_those_of_the_weighted_svd_wherever_the_rows_are_cut(count, cuts):
    x, weight = points(40), np.arange(40) % 3 * 1.0
    values = bumps(x, count)
    found, repeated = components(x, values, weight, cuts), np.repeat(values, weight.astype(int), axis=0)
    vectors = np.linalg.svd(repeated - repeated.mean(axis=0), full_matrices=False)[2][:4]
    np.testing.assert_allclose(np.abs(found.vectors[:4] @ vectors.T), np.eye(4), atol=1e-6)
    np.testing.assert_allclose(found.mean + found.rows.f @ found.vectors, values[weight > 0], atol=1e-5, rtol=0)
    np.testing.assert_allclose(found.variance, repeated.var(axis=0), rtol=1e-6)


def test_the_truncation_is_that_of_new_runs_and_not_of_the_fitted_ones():
    noise = np.random.default_rng(0).normal(size=(2, 30, 200))
    found = components(points(30), noise[0])
    new = noise[1] - found.mean
    left = np.mean(np.sum((new - new @ found.vectors[:15].T @ found.vectors[:15]) ** 2, axis=1))
    assert np.mean(np.sum(found.rows.f[:, 15:] ** 2, axis=1)) < 0.4 * left
    assert found.truncation(15) == pytest.approx(left, rel=0.15)


def test_scattered_gaps_are_filled_and_a_run_with_next_to_nothing_is_left_out():
    x = points(60)
    values = bumps(x, 40)
    gapped = np.where(np.random.default_rng(1).random(values.shape) < 0.15, np.nan, values)
    gapped[5, 1:], gapped[6, 3], gapped[7] = np.nan, np.inf, np.nan
    found = components(x, gapped, screen=False)
    assert set(range(60)) - set(found.rows.numbers) == {5, 7}
    assert np.abs(found.mean + found.rows.f @ found.vectors - values[found.rows.numbers]).max() < 2e-3


@pytest.mark.parametrize(("where", "garbage"), [(9, 1e30), (9, -999), (slice(10, 19), 50)])
def test_a_run_that_diverged_is_set_aside(where, garbage):
    x = points(60)
    values = height(x) + np.linspace(0, 100, 21)
    values[17, where] = garbage
    found = components(x, values)
    assert (found.set_aside.values.tolist(), len(found.vectors)) == ([17], 3)
    assert not components(x, values, screen=False).set_aside


def test_of_more_runs_than_are_kept_a_share_is_used_and_named(monkeypatch):
    monkeypatch.setattr(field_basis, "KEPT_VALUES", 20_000)
    x = points(400)
    found = components(x, height(x))
    assert 70 < len(found.rows) < 140
    assert found.notes[0].startswith(f"A random {len(found.rows)} of the 400")
