"""What is public: the package's names, the results that they give, and the members of both.

The reference is made from these, and tests/manual requires their docstrings.
"""

import inspect
import typing
from functools import cached_property

import distridge as dr
from distridge.numerics.distributions import Distribution
from distridge.simulators.base import Simulator

# What only the package's own layers use: a member of any class, a member of one class, or a whole result.
INTERNAL = {
    *("after_passes", "analysis", "cautions", "gaps", "interval_at", "profile", "require_cover", "require_directions"),
    *("span", "title", "validation", "value_at", "warn", "FieldModel.minimize", "FieldModel.maximize"),
    *("visited", "is_over_runs"),
    *("cdf", "decode", "levels", "nearest", "number", "scaling", "support", "Distribution.to_dict"),
    *("agrees_with", "extent", "fits", "from_dict", "of", "over", "Output.to_dict", "arrays", "output_index"),
    *("check", "identity", "input_formats", "live_files", "run", "workspace", "Shadow"),
}
CONSTRUCTED = Distribution, Simulator, Exception, dr.Inputs, dr.Output, dr.Samples, dr.RidgeRegressor


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("distridge")


def members(kind):
    """The public methods and properties of a class, as (name, function, whether it is a property)."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name, None)
        function = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(kind, name, None)
        spellings = {name, *(f"{base.__name__}.{name}" for base in kind.__mro__)}
        if name[0] != "_" and not spellings & INTERNAL and inspect.isroutine(function) and is_ours(function):
            yield name, function, isinstance(member, property | cached_property)


def returned(function):
    """The public classes that a function's annotation names."""
    function = inspect.unwrap(function)
    annotation = inspect.get_annotations(function).get("return")
    if isinstance(annotation, str):
        annotation = function.__globals__.get(annotation)
    kinds = typing.get_args(annotation) or [annotation]
    return [kind for kind in kinds if inspect.isclass(kind) and is_ours(kind) and kind.__name__ not in INTERNAL]


def _results():
    """The classes that users are given, and neither construct nor catch."""
    found, waiting = {}, list(NAMES.values())
    while waiting:
        thing = waiting.pop()
        if not inspect.isclass(thing):
            waiting += returned(thing)
        elif thing.__name__ not in found and not issubclass(thing, CONSTRUCTED):
            found[thing.__name__] = thing
            waiting += [function for _, function, is_property in members(thing) if not is_property]
    return found


NAMES = {name: getattr(dr, name) for name in dr.__all__ if name != "plot"}
NAMES |= {f"plot.{name}": getattr(dr.plot, name) for name in dr.plot.__all__}
RESULTS = _results()
