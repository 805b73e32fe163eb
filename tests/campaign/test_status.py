import json
import time

import numpy as np
import pytest
from campaign.support import planned

import distridge as dr
from distridge.campaign.failure_regions import failure_regions

NAMES = [f"x{number + 1}" for number in range(10)]


def points(rows, seed=0):
    return np.random.default_rng(seed).random((rows, 10))


def test_status_has_counts_times_reasons_and_the_region(tmp_path):
    path, x = planned(tmp_path, 64)
    first = x[x[:, 2] <= 0.8][0, 0]

    def simulator(x):
        time.sleep(0.05 * (x[0] == first))
        return np.nan if x[2] > 0.8 else 1.0

    dr.evaluate(path, simulator, isolate=False)
    dr.extend(path, 6)
    report, failed = dr.status(path), int((x[:, 2] > 0.8).sum())
    assert f"70 runs, {64 - failed} done, {failed} failed, 6 pending" in str(report)
    assert f"{failed} × The simulator returned NaN for f" in str(report)
    assert f"x3 > 0.8: {failed} of {failed} runs failed, against 0 of {64 - failed} elsewhere" in str(report)
    assert report.seconds["min"] <= report.seconds["median"] < 0.05 <= report.seconds["max"]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["regions"][0]["low"] == 0.8


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda x: x[:, 4] < 0.1, [("x5", None, 0.1)]),
        (lambda x: abs(x[:, 1] - 0.5) < 0.1, [("x2", 0.4, 0.6)]),
        (lambda x: (x[:, 0] > 0.7) | (x[:, 8] < 0.1), [("x1", 0.7, None), ("x9", None, 0.1)]),
        (lambda x: abs(x[:, 3] - 0.55) > 0.35, [("x4", None, 0.2), ("x4", 0.9, None)]),
    ],
)
def test_ranges_of_failure_are_named(rule, expected):
    x = points(600)
    assert [(r.input, r.low, r.high) for r in failure_regions(x, rule(x), NAMES)] == expected


def test_a_range_is_found_among_random_failures():
    x = points(1000)
    chance = np.where(x[:, 6] > 0.8, 0.6, 0.05)
    (region,) = failure_regions(x, np.random.default_rng(1).random(1000) < chance, NAMES)
    assert (region.input, region.low, region.narrowed_by) == ("x7", pytest.approx(0.8, abs=0.02), [])


def test_failures_in_a_corner_name_both_inputs():
    x = points(600)
    (region,) = failure_regions(x, (x[:, 0] > 0.7) & (x[:, 1] > 0.7), NAMES)
    assert {r.input: r.low for r in [region, *region.narrowed_by]} == pytest.approx({"x1": 0.7, "x2": 0.7}, abs=0.02)


def test_random_failures_are_seldom_blamed_on_an_input():
    cases = [(points(rows, seed), seed) for rows in (30, 300) for seed in range(60)]
    blamed = [failure_regions(x, np.random.default_rng([1, seed]).random(len(x)) < 0.2, NAMES) for x, seed in cases]
    assert sum(map(bool, blamed)) <= 3
