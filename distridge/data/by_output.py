"""Outputs that come as an array each, with shapes of their own, as one flat f and grad."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.data.alignment import InputNames, Labelled, gradient_in_order
from distridge.data.views import joined
from distridge.errors import DistridgeError
from distridge.numerics.labels import are_names, row_order
from distridge.numerics.outputs import Output, OutputSpace, descriptions, output_names


def by_output(x: Labelled, f: Any, outputs: Any) -> dict[str, Labelled] | None:
    """Each output's array with its runs first, or None if f is an array or a table whose columns are the outputs."""
    if isinstance(f, Mapping):
        parts = {str(name): values for name, values in f.items()}
        names = tuple(parts) if outputs is None or isinstance(outputs, Mapping) else output_names(outputs) or ()
        if not names or not set(names) <= set(parts):
            raise DistridgeError(f"f has the outputs {list(parts)}, and {list(names) or 'one or more'} are asked for.")
        return _with_runs_first(x, {name: parts[name] for name in names})
    (whole,) = _with_runs_first(x, {"f": f}).values()
    names = output_names(outputs) or (whole.name or "f",)
    return {names[0]: whole} if len(names) == 1 and _is_one_output(whole, names[0], outputs) else None


def without_values(x: Labelled, grad: Any) -> Labelled:
    """An output of NaN whose gradient this is."""
    grad = Labelled.of("grad", grad)
    grad = grad.with_axes([x.dims[0], "run"], *[()] * (len(grad.dims) - 2), [x.dims[1], "input"])
    axes = {axis: unit for axis, unit in grad.units.items() if axis is not None}
    return Labelled(np.broadcast_to(np.nan, grad.shape[:-1]), grad.dims[:-1], grad.labels[:-1], units=axes)


def flattened(
    x: Labelled, parts: dict[str, Labelled], grad: Any, inputs: InputNames, outputs: Any
) -> tuple[Labelled, Any, Any, OutputSpace]:
    """x with the labels of the runs, f (N, columns), grad (N, columns, m) or None, and the outputs."""
    rows = x.shape[0]
    for name, part in parts.items():
        if not part.dims or part.values.shape[0] != rows or 0 in part.values.shape[1:]:
            raise DistridgeError(
                f"Output {name!r} must have shape ({rows},) or ({rows}, ...) to match x, got {part.values.shape}. "
                "Put the runs along its first axis."
            )
    lead = next((name for name, part in {"x": x, **parts}.items() if len(part.labels[0])), None)
    if lead and not len(x.labels[0]):
        x = x.labelled(0, parts[lead].labels[0])

    def in_order(name: str, part: Labelled) -> Any:
        order = row_order(name, part.labels[0], lead or "x", x.labels[0])
        return part.taken(name, {0: None if order is None else order.tolist()})

    layout = OutputSpace.of({name: part.description() for name, part in parts.items()}).described(descriptions(outputs))
    f = joined([in_order(name, part) for name, part in parts.items()])
    if grad is None:
        return x, f, None, layout
    slopes = []
    for name, part in _gradients(x, parts, grad, layout).items():
        order = gradient_in_order(x, part, inputs)
        part = replace(part, values=in_order(f"grad of {name}", part), labels=[()] * len(part.dims))
        slopes.append(part.taken("grad", {len(part.dims) - 1: order}))
    if len(widths := {slope.shape[-1] for slope in slopes if slope.shape[-1]}) != 1:
        raise DistridgeError(f"The gradients must cover the same inputs, and have {sorted(widths)} derivatives.")
    last = tuple(widths)
    whole = [slope if slope.shape[-1] else np.broadcast_to(np.nan, (*slope.shape[:-1], *last)) for slope in slopes]
    return x, f, joined(whole, last), layout


def _is_one_output(f: Labelled, name: str, outputs: Any) -> bool:
    if len(f.dims) != 2:
        return len(f.dims) > 2
    labels = f.labels[1]
    if name in map(str, labels) or (f.values.shape[1] == 1 and not isinstance(outputs, Mapping)):
        return False
    if isinstance(outputs, Mapping):
        # Flat columns that are described as a field are cut up by that description.
        described = descriptions(outputs)[name]
        return described.fits(f.values.shape[1:]) and bool(
            described.coords or (f.values.shape[1] > 1 and not are_names(labels))
        )
    return len(labels) > 0 and not are_names(labels) and f.dims[1] not in (None, "output")


def _with_runs_first(x: Labelled, parts: dict[str, Labelled]) -> dict[str, Labelled]:
    """The runs are the dimension that an output shares with x, or is called so, or that scalar outputs have."""
    scalars = [part.dims[0] for part in parts.values() if len(part.dims) == 1]
    run = [*x.dims[:1], "run", *scalars]
    return {name: part.with_axes(run, *[()] * (len(part.dims) - 1)) for name, part in parts.items()}


def _gradients(x: Labelled, parts: dict[str, Labelled], grad: Any, layout: OutputSpace) -> dict[str, Labelled]:
    """In the order of the columns, each (N, ..., inputs). That of an output with none has no inputs."""
    rows = x.shape[0]
    if not isinstance(grad, Mapping):
        grad = Labelled.of("grad", grad)
        if len(parts) > 1:
            if grad.values.shape[:-1] != (rows, layout.width) or len(grad.labels[1]):
                raise DistridgeError(
                    f"With f by name, give grad by name too, as {{{layout.names[0]!r}: ...}}, or as a plain array of "
                    f"shape ({rows}, {layout.width}, inputs). Got the shape {grad.values.shape}."
                )
            return {"f": grad}
        grad = {layout.names[0]: grad}
    if not any(grad.get(name) is not None for name in parts):
        raise DistridgeError(f"grad is given for {list(grad)}, but the outputs are {list(parts)}. Use their names.")
    found = {}
    for name, values in parts.items():
        if grad.get(name) is None:
            found[name] = Labelled.of("grad", np.empty((rows, layout[name].size, 0)))
            continue
        axes = [[dimension] for dimension in values.dims[1:]]
        part = Labelled.of("grad", grad[name]).with_axes(
            [values.dims[0], x.dims[0], "run"], *axes, [x.dims[1], "input"]
        )
        if part.values.shape[:-1] not in (values.values.shape, (rows, layout[name].size)):
            raise DistridgeError(
                f"The gradient of {name!r} must have shape {(*values.values.shape, x.shape[1])}, "
                f"got {part.values.shape}."
            )
        along = Output(coords=dict(list(part.description().coords.items())[:-1]), shape=part.values.shape[1:-1])
        if along.shape == layout[name].shape and not along.agrees_with(values.description()):
            raise DistridgeError(f"The gradient of {name!r} has other coordinates than its values. Give both the same.")
        found[name] = part
    return found
