"""Every public name, and every member of the results that they give, says what it takes and shows an example."""

import doctest
import inspect
import re
import runpy
import typing
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

import distridge as dr

INTERNAL = runpy.run_path(Path(__file__).parents[2] / "docs/conf.py")["INTERNAL"]
NAMES = {name: getattr(dr, name) for name in dr.__all__ if name != "plot"}
NAMES |= {f"plot.{name}": getattr(dr.plot, name) for name in dr.plot.__all__}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("distridge")


def members(kind):
    """The public methods and properties, each with its function."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(kind, name)
        spellings = {name, *(f"{base.__name__}.{name}" for base in kind.__mro__)}
        if name[0] != "_" and not spellings & INTERNAL and is_ours(function):
            yield name, function, isinstance(member, property | cached_property)


def returned(function):
    annotation = inspect.get_annotations(inspect.unwrap(function)).get("return")
    if isinstance(annotation, str):
        annotation = inspect.unwrap(function).__globals__.get(annotation)
    kinds = typing.get_args(annotation) or [annotation]
    return [kind for kind in kinds if inspect.isclass(kind) and is_ours(kind) and kind.__name__ not in INTERNAL]


def results():
    """The classes that public calls give, and those that their methods give."""
    found, waiting = {}, [thing for thing in NAMES.values() if inspect.isfunction(thing)]
    while waiting:
        for kind in returned(waiting.pop()):
            if kind.__name__ not in found:
                found[kind.__name__] = kind
                waiting += [function for _, function, is_property in members(kind) if not is_property]
    return found


RESULTS = results()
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
    constructed = name == "Samples" or (name not in RESULTS and name != "FitReport")
    if constructed and not (inspect.isclass(thing) and issubclass(thing, Exception)):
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
