"""Quick ways that must agree with the plain ones."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from ridges import PLAIN, planted

import distridge as dr
from distridge.engine.parallel import thread_map
from distridge.models.ridge import solvers
from distridge.models.ridge.objective import Objective
from distridge.numerics.markers import may_hold_marker, suspected_marker


@given(st.sampled_from([-9999, -1, 0, 1e30, 99, 500, 3.25]), st.integers(2, 6), st.integers(0, 99))
def test_the_first_look_misses_no_marker(value, count, seed):
    f = np.append(np.random.default_rng(seed).lognormal(2, size=30), [value] * count)
    assert may_hold_marker(f) or suspected_marker(f[:, None]) is None
    assert not may_hold_marker(np.append(f[:30], f[:3]))


def test_a_thread_map_keeps_the_order_and_draws_only_a_few_items_ahead(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    done, ahead = [], []

    def items():
        for item in range(40):
            ahead.append(item - len(done))
            yield item

    assert thread_map(lambda item: done.append(item) or -item, items()) == [-item for item in range(40)]
    assert max(ahead) <= 4


def test_starts_that_head_for_a_known_optimum_are_cut_short(monkeypatch):
    samples, sums, calls = planted(noise=0.1, seed=1)[0], Objective.sums, []
    monkeypatch.setattr(Objective, "sums", lambda *given, **wanted: calls.append(1) or sums(*given, **wanted))
    quick, count = dr.fit(samples, dim=2, degree=3, **PLAIN), len(calls)
    monkeypatch.setattr(solvers, "SAME_BASIN", 0)
    np.testing.assert_array_equal(dr.fit(samples, dim=2, degree=3, **PLAIN).directions, quick.directions)
    assert count < len(calls) - count
