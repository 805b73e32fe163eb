"""Every public name, and every member of the results that they give, says what it takes and shows an example."""

import doctest
import inspect
import re

import numpy as np
import pytest
from public import NAMES, RESULTS, is_ours, members

import distridge as dr

PUBLIC = NAMES | RESULTS
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}


def unexplained(thing):
    """The arguments that a docstring leaves out. The example does not count."""
    text = (thing.__doc__ or "").split("Example:")[0]
    named = [p.name for p in inspect.signature(thing).parameters.values() if p.kind != p.VAR_KEYWORD]
    return [name for name in named if name != "self" and not re.search(rf"\b{name}\b", text)]


def test_the_results_of_calls_and_of_their_methods_are_found():
    assert {"RidgeModel", "FieldModel", "Status", "Optimum", "FieldSensitivities"} <= RESULTS.keys()


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_has_its_arguments_and_an_example(name):
    thing = NAMES[name]
    assert ">>>" in (thing.__doc__ or "")
    # Users catch exceptions and get results, and construct neither.
    if name not in RESULTS and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        assert unexplained(thing) == []


@pytest.mark.parametrize("name", CLASSES)
def test_each_member_has_its_arguments_and_an_example(name):
    kind, faults = CLASSES[name], []
    # A dataclass with no docstring gets its signature as one.
    assert kind.__doc__
    assert not kind.__doc__.startswith(f"{name}(")
    overview = "\n".join(base.__doc__ or "" for base in kind.__mro__ if is_ours(base))
    for member, function, is_property in members(kind):
        if is_property:
            if not function.__doc__ and not re.search(rf"`{member}`|^ +(\w+, )*{member}[,:]", overview, re.MULTILINE):
                faults.append(f"{member} has no docstring")
        elif not function.__doc__:
            faults.append(f"{member} has no docstring")
        else:
            faults += [f"{member} does not explain {argument}" for argument in unexplained(function)]
            if not re.search(rf"(>>>|\.\.\.) .*\.{member}\(", f"{overview}\n{function.__doc__}"):
                faults.append(f"{member} is in no example, its own or its class's")
    assert faults == []


def examples():
    documented = PUBLIC | {
        function.__qualname__: function for kind in CLASSES.values() for _, function, _ in members(kind)
    }
    return {name: thing for name, thing in documented.items() if ">>>" in (thing.__doc__ or "")}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "thing"), examples().items(), ids=examples())
def test_an_example_runs(name, thing, tmp_path, monkeypatch):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    known = {"np": np, "dr": dr} | NAMES
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(thing), known, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    pyplot.close("all")
    assert outcome.failed == 0
