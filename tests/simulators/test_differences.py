from collections import Counter

import numpy as np
import pytest
from campaign.support import note, notes, plain, planned, slope, truth
from hypothesis import example, given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge.simulators.differences import Stencil, derivative
from distridge.simulators.digits import Digits


@given(st.booleans(), st.booleans(), st.floats(0, 1), st.floats(1e-6, 5))
def test_stencils_stay_in_bounds_and_are_exact_for_their_order(central, logarithmic, place, step):
    x = np.array([[1.0], [3.0], [1 + 2 * place]])
    stencil = Stencil(central, *map(np.array, ([step], [1], [3], [logarithmic])))
    moves = stencil.moves(x, 0)
    assert ((np.array(moves) >= 1) & (np.array(moves) <= 3)).all()
    power = 2 if central else 1
    found = derivative(x[:, 0], x**power, moves, [moved[:, None] ** power for moved in moves])
    np.testing.assert_allclose(found, power * x ** (power - 1), rtol=1e-7)


@pytest.mark.parametrize(("method", "tolerance"), [("forward", 1e-4), ("central", 1e-6)])
@pytest.mark.parametrize("vectorized", [False, True])
def test_steps_suit_inputs_of_any_scale(tmp_path, method, tolerance, vectorized):
    inputs = {"a": dr.Uniform(1e6, 2e6), "k": dr.LogUniform(1e-12, 1e-6), "s": dr.Normal(1e-3, 1e-4)}
    path, _ = planned(tmp_path, 20, inputs)
    dr.extend(path, x=[[1e6, 1e-12, 1e-3], [2e6, 1e-6, 1e-3]])

    def simulator(x):
        a, k, s = x.T
        assert np.all((a >= 1e6) & (a <= 2e6) & (k >= 1e-12) & (k <= 1e-6))
        return {"one": (a / 1e6) ** 2 + np.log(k) + (1e3 * s) ** 3, "two": a}

    assert dr.evaluate(path, simulator, gradient=method, vectorized=vectorized, isolate=False).done == 22
    a, k, s = plain(path, "x").T
    grad = plain(path, "grad")
    np.testing.assert_allclose(grad[:, 0], np.column_stack([2e-12 * a, 1 / k, 3e9 * s**2]), rtol=tolerance)
    np.testing.assert_allclose(grad[:, 1], [[1, 0, 0]] * 22, atol=1e-9)


def test_steps_can_be_set_by_input(tmp_path):
    path, _ = planned(tmp_path, 1, {"a": dr.Normal(0, 10), "b": dr.Normal(0, 1)})
    dr.evaluate(path, lambda x: x @ x, gradient="forward", step={"a": 0.1}, isolate=False)
    np.testing.assert_allclose(plain(path, "grad") - 2 * plain(path, "x"), [[1, 0]], atol=1e-5)


@pytest.mark.parametrize("vectorized", [False, True])
def test_no_point_is_paid_for_twice(tmp_path, vectorized):
    path, x = planned(tmp_path, 6)
    log, mended, unmoved = tmp_path / "log", tmp_path / "mended", x[:, 2].tolist()

    def simulator(points):
        for point in np.atleast_2d(points):
            if point[0] > 0.5 and point[2] not in unmoved and not mended.exists():
                raise RuntimeError("no licence")
        for point in np.atleast_2d(points):
            note(log, *point)
        return truth(points)

    options = {"isolate": False, "vectorized": vectorized}
    dr.evaluate(path, simulator, **options)
    report = dr.evaluate(path, simulator, gradient="central", **options)
    assert [each.row for each in report.incomplete] == np.flatnonzero(x[:, 0] > 0.5).tolist()
    assert report.incomplete[0].reason == "RuntimeError: no licence (at a step in x3)"
    np.testing.assert_allclose(plain(path, "grad"), np.where((x[:, :1] > 0.5) & [0, 0, 1], np.nan, slope(x)), atol=1e-7)
    np.testing.assert_array_equal(dr.open_zarr(path).f[:], truth(x))
    mended.touch()
    assert dr.evaluate(path, simulator, gradient="central", retry_failed=True, **options).done == 6
    assert list(Counter(notes(log)).values()) == [1] * 6 * 7
    np.testing.assert_allclose(plain(path, "grad"), slope(x), atol=1e-7)
    assert not list(path.glob("campaign/journal/*"))


@settings(max_examples=300)
@given(st.sampled_from([".4f", "9.3f", ".3e", "g", ".5", "E", ".1%"]), st.floats(-12, 12), st.booleans())
@example(".2f", 0.125, False)
@example(".2f", 0.375, True)
@example(".3e", 9.9996, True)
@example(".3e", 0.0, True)
def test_a_step_is_taken_between_the_values_that_are_printed(spec, at, central):
    def read(value):
        text = format(value, spec)
        return float(text.rstrip("%")) / (100 if "%" in text else 1)

    x = np.array([[at]])
    stencil = Stencil(central, *map(np.array, ([1e-6], [-12], [12], [False])), {0: Digits.of_formats([spec])})
    points = np.concatenate([x[0], *stencil.moves(x, 0)])
    printed = [read(point) for point in points]
    assert len(set(printed)) == len(points)
    assert (abs(points) <= 12).all()
    np.testing.assert_allclose(stencil.received(points, 0), printed, rtol=1e-14)


WING = {"mach": dr.Uniform(0.6, 0.9), "alpha": dr.Normal(2, 0.5)}


@pytest.mark.parametrize(
    ("alpha", "result", "method", "within"),
    [
        ("{{alpha:.4f}}", "%.17g", "forward", 1e-7),
        ("{{alpha:.2e}}", "%.17g", "central", 1e-7),
        ("{{alpha}} + 0 * {{alpha:.2f}}", "%.17g", "forward", 5e-3),
        ("{{alpha:.4f}}", "%.6g", "forward", 3e-2),
    ],
)
def test_differences_survive_the_digits_of_a_command(tmp_path, alpha, result, method, within):
    path, _ = planned(tmp_path, 6, WING)
    command = dr.Command(["awk", f'BEGIN {{ printf "{result}", {{{{mach}}}} + 3 * ({alpha}) }}'])
    assert dr.evaluate(path, command, gradient=method).done == 6
    np.testing.assert_allclose(plain(path, "grad"), [[1, 3]] * 6, rtol=within)


def test_a_step_across_a_power_of_ten_counts_as_it_was_printed(tmp_path):
    dr.Samples([[9.994]], [np.nan], inputs={"a": dr.Uniform(5, 15)}).to_zarr(path := tmp_path / "runs.zarr")
    command = dr.Command(["awk", 'BEGIN { printf "%.17g", {{a:.3e}} / 7 }'])
    dr.evaluate(path, command, gradient="forward", step=1.2e-3)
    np.testing.assert_allclose(plain(path, "grad"), 1 / 7)


def test_an_input_with_too_few_digits_is_refused_before_any_run(tmp_path):
    path, _ = planned(tmp_path, 4, WING)
    command = dr.Command(["awk", 'BEGIN { printf "%.17g", 2 * {{mach:.2f}} + {{alpha}} }'])
    with pytest.raises(dr.DistridgeError, match="mach is printed with too few digits"):
        dr.evaluate(path, command, gradient="forward")
    assert not list(tmp_path.glob("*.work"))
    dr.evaluate(path, command, gradient="forward", step={"mach": 0.1})
    np.testing.assert_allclose(plain(path, "grad"), [[2, 1]] * 4, rtol=1e-6)


ROUNDINGS = {
    "decimals": lambda f: round(f, 6),
    "digits": lambda f: float(f"{f:.5e}"),
    "single precision": lambda f: float(np.float32(f)),
    "then scaled": lambda f: round(f * np.pi, 5) / np.pi,
    "an offset": lambda f: f + 1e10,
}


@pytest.mark.parametrize(("method", "within"), [("forward", 1e-2), ("central", 1e-3)])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_steps_suit_the_digits_of_the_results(tmp_path, rounding, method, within):
    path, x = planned(tmp_path, 16)
    dr.evaluate(path, lambda x: ROUNDINGS[rounding](truth(x)), gradient=method, isolate=False)
    np.testing.assert_allclose(plain(path, "grad"), slope(x), atol=within)


def test_exact_results_at_round_inputs_keep_the_short_step(tmp_path):
    x = np.array([[a, b] for a in (0, 0.5, 1) for b in (0, 0.5, 1)])
    dr.Samples(x, np.full(9, np.nan), inputs=dr.Uniform(0, 1)).to_zarr(path := tmp_path / "runs.zarr")
    dr.evaluate(path, lambda x: x @ x, gradient="forward", isolate=False)
    np.testing.assert_allclose(plain(path, "grad"), 2 * x, atol=1e-5)


@pytest.mark.parametrize(("decimals", "step", "advice"), [(1, None, r"more digits\."), (6, 1e-6, "a step of about")])
def test_results_with_too_few_digits_are_refused_before_the_runs_are_spent(tmp_path, decimals, step, advice):
    path, _ = planned(tmp_path, 100)
    log = tmp_path / "log"
    with pytest.raises(dr.DistridgeError, match=f"too few digits.*{advice}"):
        dr.evaluate(path, lambda x: note(log, 1) or round(truth(x), decimals), gradient="forward", step=step)
    assert len(notes(log)) == 12
    assert dr.status(path).pending == 100


def test_a_count_among_the_outputs_gets_no_gradient(tmp_path, caplog):
    path, x = planned(tmp_path, 8)
    dr.evaluate(path, lambda x: {"f": truth(x), "sweeps": int(9 * x[0]), "one": 1}, gradient="forward", isolate=False)
    assert "sweeps have too few digits" in caplog.text
    grad = plain(path, "grad")
    np.testing.assert_allclose(grad[:, 0], slope(x), atol=1e-5)
    assert np.isnan(grad[:, 1]).all()
    assert not grad[:, 2].any()


def test_another_step_is_a_change(tmp_path):
    path, _ = planned(tmp_path, 4, {"a": dr.Normal(0, 1)})

    def bias(**options):
        dr.evaluate(path, lambda x: x @ x, gradient="forward", isolate=False, **options)
        return (plain(path, "grad") - 2 * plain(path, "x"))[:, 0]

    bias(step=0.1)
    dr.extend(path, 1)
    with pytest.raises(dr.DistridgeError, match="What changed: step="):
        bias(step=0.2)
    np.testing.assert_allclose(bias(step=0.2, on_change="keep"), [0.1] * 4 + [0.2])
    np.testing.assert_allclose(bias(step=0.3, on_change="rerun"), 0.3)
