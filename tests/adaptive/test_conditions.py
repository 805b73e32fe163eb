import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distridge import DistridgeError
from distridge.adaptive.conditions import Condition


@pytest.mark.parametrize(
    ("text", "expected"),
    [("f>1", [0, 0, 1, 0]), (" f >= 1e0 ", [0, 1, 1, 0]), ("f<+1.", [1, 0, 0, 0]), ("f ≤ 1", [1, 1, 0, 0])],
)
def test_a_condition_holds_on_its_side_and_never_for_a_missing_value(text, expected):
    assert Condition.parse(text).holds([0, 1, 2, np.nan]).tolist() == expected


@settings(max_examples=30, derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False), st.booleans(), st.booleans())
def test_a_condition_survives_its_text(threshold, is_above, is_strict):
    condition = Condition("peak stress [MPa]", threshold, is_above, is_strict)
    assert Condition.parse(str(condition)) == condition


@pytest.mark.parametrize("text", ["f", "f == 1", "f = 1", " > 1", "f >> 1", "f > g", "f > 1e999", "f > nan", 3.7, None])
def test_a_bad_condition_is_refused_by_name(text):
    with pytest.raises(DistridgeError, match="event must be an output's name"):
        Condition.parse(text, "event")
