"""The reported error is true, on designs as people make them."""

import itertools

import designs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ridges import changed, planted, rms

import distridge as dr
from distridge.models.cross_validation import cross_validate
from distridge.models.ridge.learner import RidgeLearner
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.groups import distinct_count, find_groups
from distridge.training.levels import find_levels

BOX = dr.Uniform(-1, 1)
pytestmark = pytest.mark.filterwarnings("ignore::distridge.UnreliableModelWarning")


@pytest.mark.parametrize(
    ("family", "groups"),
    [
        (designs.random, 80),
        (designs.factorial, 180),
        (designs.few_levels, 100),
        (designs.sweeps, 25),
        (designs.stencils, 30),
        (designs.near_repeats, 40),
        (designs.saltelli, 32),
        (designs.morris, 14),
    ],
)
def test_what_belongs_together(family, groups):
    assert distinct_count(family(np.random.default_rng(0), designs.bumps)) == pytest.approx(groups, abs=2)


@given(
    st.integers(1, 30), st.integers(12, 400), st.sampled_from(["uniform", "normal", "exponential"]), st.integers(0, 99)
)
def test_independent_draws_have_no_groups(inputs, rows, law, seed):
    assert distinct_count(getattr(np.random.default_rng(seed), law)(size=(rows, inputs))) >= 0.9 * rows


def test_groups_do_not_depend_on_the_order_of_the_rows():
    x = designs.sample_then_path(np.random.default_rng(0), designs.valley)
    np.testing.assert_array_equal(find_groups(x).labels, find_groups(x[::-1]).labels[::-1])


@pytest.mark.slow
def test_runs_that_crowd_in_a_part_of_the_box_do_not_speak_for_all_of_it():
    generator = np.random.default_rng(0)
    x = designs.zoomed_in(generator, designs.bumps)
    model = dr.fit(dr.Samples(x, designs.bumps(x), inputs=BOX))
    assert not model.gaps
    assert designs.honesty(model, designs.bumps, generator)[0] < 1.6


def test_predictions_far_beyond_the_outputs_of_a_path_count_as_error():
    generator = np.random.default_rng(20)
    x = designs.path(generator, designs.bumps)
    model = dr.fit(dr.Samples(x, designs.bumps(x), inputs=BOX), profile="polynomial")
    assert designs.honesty(model, designs.bumps, generator)[0] < 1.6


def test_runs_that_converge_on_a_point_have_no_levels():
    generator = np.random.default_rng(0)
    x = np.vstack([generator.uniform(-1, 1, (12, 3)), 0.2 * generator.normal(size=(40, 3)) * 0.8 ** np.c_[:40]])
    assert not find_levels(x, np.arange(len(x)))


@pytest.mark.parametrize("search", ["quick", pytest.param("full", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "family", [*designs.FAMILIES[::2], *(pytest.param(each, marks=pytest.mark.slow) for each in designs.FAMILIES[1::2])]
)
def test_the_error_and_the_intervals_hold(family, search):
    found = []
    for seed, function in enumerate(designs.FUNCTIONS):
        generator = np.random.default_rng(seed)
        x = family(generator, function)
        model = dr.fit(dr.Samples(x, function(x), inputs=BOX), search=search)
        found.append(designs.honesty(model, function, generator))
    ratio, coverage = np.median(found, axis=0)
    assert 0.1 < ratio < 1.6
    assert coverage > 0.8


@pytest.mark.parametrize("profile", ["auto", "polynomial"])
@pytest.mark.parametrize("levels", [(3, 30), (4, 25), (3, 3, 12)])
def test_a_sweep_of_a_quadratic_gives_that_quadratic(levels, profile):
    def quadratic(x):
        return x[:, -1] - 3 * (x[:, 0] - 0.2) ** 2

    x = np.array(list(itertools.product(*(np.linspace(-1, 1, count) for count in levels))))
    new = np.random.default_rng(0).uniform(-1, 1, (200, len(levels)))
    assert rms(dr.fit(dr.Samples(x, quadratic(x), inputs=BOX), profile=profile).predict(new) - quadratic(new)) < 1e-4


@pytest.mark.parametrize("options", [{"search": "quick"}, {"dim": 2}])
@pytest.mark.parametrize("step", [1e-6, 1e-2])
def test_stencil_rows_do_not_make_a_model_worse(step, options):
    x, new = designs.stencils(np.random.default_rng(3), None, step), np.random.default_rng(1).uniform(-1, 1, (2000, 6))
    base, more = (dr.fit(dr.Samples(rows, designs.bumps(rows), inputs=BOX), **options) for rows in (x[:30], x))
    assert rms(more.predict(new) - designs.bumps(new)) < 1.1 * rms(base.predict(new) - designs.bumps(new))


def test_differences_that_noise_has_swamped_are_not_taken_for_gradients():
    generator = np.random.default_rng(3)
    x, new = designs.stencils(generator, None, 1e-6), generator.uniform(-1, 1, (2000, 6))
    f = designs.bumps(x) + 1e-3 * generator.normal(size=len(x))
    base, more = (dr.fit(dr.Samples(x[rows], f[rows], inputs=BOX), dim=2) for rows in (slice(30), slice(None)))
    assert more.report.gradient_weight == 0
    assert rms(more.predict(new) - designs.bumps(new)) < 1.1 * rms(base.predict(new) - designs.bumps(new))


def test_a_held_out_row_chooses_nothing():
    samples, _ = planted(40, 4, noise=0.3)

    def predictions(f, grad):
        rows, learner = Rows(samples.x, f, grad, number=np.arange(40)), RidgeLearner()
        sums = rows.reduce(OuterProducts())
        data = TrainingData(rows, 40, 40.0, samples.x.std(axis=0), sums, rows.reduce, 0, fold_count=3)
        return data.folds[0].test.number, cross_validate(learner, data, learner.fit(data)).predicted

    held, before = predictions(samples.f, samples.grad)
    f, grad = samples.f.copy(), samples.grad.copy()
    f[held], grad[held] = -f[held], 3.0
    np.testing.assert_array_equal(predictions(f, grad)[1][: len(held)], before[: len(held)])


@pytest.mark.parametrize("rows", [15_000, 120_000])
def test_every_row_of_a_large_store_counts(rows):
    def function(x):
        return x[:, 0] - x[:, 1] + 60 * np.maximum(x[:, 2] - 3.3, 0)

    x, new = np.random.default_rng(2).normal(size=(rows, 4)), np.random.default_rng(1).normal(size=(400_000, 4))
    model = dr.fit(dr.Samples(x, function(x), inputs=dr.Normal()), degree=1)
    assert model.report.rows_set_aside == ()
    assert model.report.validation_rmse >= model.report.rmse * (1 - 1e-9)
    assert model.report.validation_rmse == pytest.approx(rms(model.predict(x) - function(x)), rel=0.2)
    low, high = model.predict_interval(new)
    assert np.mean((low <= function(new)) & (function(new) <= high)) > 0.9


def test_every_row_of_a_wide_problem_is_held_out():
    generator = np.random.default_rng(0)
    x, direction, ripple = generator.normal(size=(560, 1200)), *generator.normal(size=(2, 1200)) / 1200**0.5
    y = x @ direction
    grad = np.outer(2 * y, direction) - np.sin(x) * ripple
    samples = dr.Samples(x, y**2 + np.cos(x) @ ripple, grad, inputs=dr.Normal())
    model = dr.fit(changed(samples, slice(60)), degree=2)
    assert len(model.held_out.actual) == 60
    assert model.report.validation_rmse == pytest.approx(rms(model.predict(x[60:]) - samples.f[60:]), rel=0.3)


def test_the_suggested_dimension_is_no_cap_of_the_rank():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(700, 80))
    f = x[:, :40].sum(axis=1) + 0.05 * (x[:, :40].sum(axis=1) ** 2) + 0.5 * generator.normal(size=700)
    assert dr.active_subspace(dr.Samples(x, f), method="quadratic", bootstrap=0).dim == 1
    # Twelve points, each with near repeats, span twelve directions whatever the function.
    x, scale = np.repeat(x[:12], 6, axis=0) + 1e-9 * generator.normal(size=(72, 80)), np.append(30, np.ones(79))
    assert dr.active_subspace(dr.Samples(x, x**2 @ scale / 2, x * scale, inputs=dr.Normal()), bootstrap=0).dim == 1


def test_independent_runs_of_a_wide_problem_keep_their_weights():
    x = np.random.default_rng(0).normal(size=(150, 1200))
    f, grad = np.sin(x[:, 0]) + 0.2 * x[:, -1] ** 2, np.zeros_like(x)
    grad[:, 0], grad[:, -1] = np.cos(x[:, 0]), 0.4 * x[:, -1]
    model = dr.fit(dr.Samples(x, f, grad, inputs=dr.Normal(0, 1)), dim=2, degree=2)
    assert model.report.rmse == pytest.approx(rms(model.predict(x) - f))
    assert model.report.validation_rmse >= model.report.rmse
    assert not any("jump" in note for note in model.report.notes)
