"""One call of a simulator, and whatever it returned or raised as arrays or as a failure."""

import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.labelled_outputs import description_of
from distridge.numerics.labels import axis_labels, column_labels, is_xarray, matching, positions, row_labels
from distridge.numerics.outputs import SCALAR, Output, OutputSpace
from distridge.numerics.space import default_names
from distridge.simulators.base import Request, RunFailed, Simulator, Unavailable

LOG_CHARACTERS = 8000
REASON_CHARACTERS = 400


@dataclass(frozen=True)
class Outcome:
    """For n rows: `values` (n, columns) and perhaps `grad` (n, columns, m), or else the `reason` for having none."""

    seconds: float = 0.0
    layout: OutputSpace = OutputSpace(())  # noqa: RUF009  (it is immutable)
    values: Any = None
    grad: Any = None
    reason: str = ""
    log: str = ""
    unavailable: bool = False


def call(simulator: Simulator, x: Array, request: Request, directory: Path | None) -> Outcome:
    """Run the rows x (n, m). Unless the request is vectorised, n is 1."""
    start, end = time.perf_counter(), None
    try:
        returned = simulator.run(x if request.vectorized else x[0], request, directory)
        end = time.perf_counter()
        outcome = _outcome(returned, len(x), request)
        if len(x) > 1 and len(x) in axis_lengths(outcome.layout):
            # A square result has the right shape even if it is transposed. That of one row has not.
            _outcome(simulator.run(x[:1], request, directory), 1, request)
    except RunFailed as error:
        outcome = Outcome(reason=str(error), unavailable=isinstance(error, Unavailable))
    except (Exception, SystemExit) as error:
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if Path(frame.filename).parent != Path(__file__).parent]
        outcome = Outcome(reason=f"{type(error).__name__}: {error}", log="".join(trace.format())[-LOG_CHARACTERS:])
    return replace(outcome, seconds=(end or time.perf_counter()) - start, reason=outcome.reason[:REASON_CHARACTERS])


def axis_lengths(layout: OutputSpace) -> set[int]:
    """Those that a result with these outputs may have, besides that of its rows."""
    return {len(layout), layout.width, *(size for output in layout.details.values() for size in output.shape or ())}


def _outcome(returned: Any, rows: int, request: Request) -> Outcome:
    grad = None
    if request.gradient:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise RunFailed(f"With gradient=True the simulator must return the pair (f, grad), got {_brief(returned)}.")
        returned, grad = returned
    named = _by_output(returned, request)
    layout, values = _plain_values(returned, rows, request) if named is None else _named_values(named, rows, request)
    if request.gradient:
        grad = _gradient(grad, layout, named, rows, request)
    return Outcome(layout=layout, values=values, grad=grad)


def _by_output(returned: Any, request: Request) -> dict[str, Any] | None:
    """The result by the outputs' names, unless it is one array of them all."""
    if _is_named(returned):
        return _named(returned)
    names = request.outputs or tuple(request.layout or ())
    if not isinstance(returned, tuple if request.vectorized else tuple | list) or len(returned) != len(names):
        return None
    return None if all(isinstance(part, float) for part in returned) else dict(zip(names, returned, strict=True))


def _named_values(named: dict[str, Any], rows: int, request: Request) -> tuple[OutputSpace, Array]:
    """An output that is left out, or None, is undefined in this run."""
    names = request.outputs or tuple(named)
    absent, dropped = set(names) - set(named), set(named) - set(names)
    # Until a run has shown the names to be right, a misspelt one would have the real output dropped.
    if len(absent) == len(names) or (absent and dropped and request.layout is None):
        raise RunFailed(
            f"The simulator returned the outputs {list(named)}, and {list(names)} are expected. "
            "It may give None for one that is undefined."
        )
    parts = {name: _output(name, named.get(name), rows, request) for name in names}
    layout = OutputSpace.of({name: description for name, (description, _) in parts.items()})
    return layout, np.hstack([values for _, values in parts.values()])


def _output(name: str, returned: Any, rows: int, request: Request) -> tuple[Output, Array]:
    """One output's description, and its values (rows, size)."""
    what = f"Output {name!r}"
    array = np.empty(0) if returned is None else _numbers(what, returned)
    if not array.size:
        return SCALAR, np.full((rows, 1), np.nan)
    shape = array.shape[request.vectorized :]
    values = _shaped(what, array, rows, shape, request).reshape(rows, -1)
    known = request.layout[name] if request.layout and name in request.layout else None
    if known and known.size == values.shape[1] and _squeezed(shape) in (_squeezed(known.shape), (known.size,)):
        # Text has no shape, so a field may come as one list.
        shape = known.shape
    elif values.shape[1] == 1:
        shape = ()
    try:
        return description_of(returned, shape), values
    except DistridgeError as error:
        raise RunFailed(f"{what}: {error}") from error


def _plain_values(returned: Any, rows: int, request: Request) -> tuple[OutputSpace, Array]:
    if request.vectorized and isinstance(returned, tuple):
        returned = np.hstack([_shaped("Each output", part, rows, (1,), request) for part in returned])
    array = _numbers("The result", returned, " If it is the pair (f, grad), pass gradient=True.")
    layout = request.layout or OutputSpace(request.outputs or ())
    if array.size and not request.outputs and not layout.details and layout.names in _default_names(len(layout)):
        layout = OutputSpace.unnamed(_squeezed(array.shape[request.vectorized :]))
    if len(layout) == 1 and layout.details:
        return _named_values({layout.names[0]: returned}, rows, request)
    is_long = array.size > rows * layout.width
    advice = " For a curve, return it by name, or describe it in outputs= with an Output." if is_long else ""
    return layout, _shaped("The result", array, rows, (layout.width or 1,), request, advice)


def _default_names(count: int) -> tuple[tuple[str, ...], ...]:
    return ("f",), default_names("f", count)


def _gradient(returned: Any, layout: OutputSpace, values: dict[str, Any] | None, rows: int, request: Request) -> Array:
    """(rows, columns, m). `values` is the result, if that came by name."""
    returned = _split_by_output(returned, layout, request)
    if not _is_named(returned):
        # A plain gradient follows the order in which the simulator named its outputs.
        given = tuple(values or layout)
        is_list = isinstance(returned, list | tuple)
        has_gaps = is_list and any(part is None for part in returned)
        if has_gaps and len(returned) != len(given):
            raise RunFailed(f"The gradient has {len(returned)} entries with None among them, for {list(given)}.")
        if has_gaps or (is_list and len(returned) == len(given) > 1 and layout.width > len(layout)):
            returned = dict(zip(given, returned, strict=True))
        elif given == layout.names:
            shape = layout.find(None).shape if len(layout) == 1 else (layout.width,)
            return _derivatives("The gradient", returned, rows, shape, request)
        else:
            sizes = [max(1, np.size(part) // rows) for part in (values or {}).values()]
            whole = _derivatives("The gradient", returned, rows, (sum(sizes),), request)
            parts = np.split(whole if request.vectorized else whole[0], np.cumsum(sizes)[:-1], axis=-2)
            returned = dict(zip(given, parts, strict=True))
    named = _named(returned)
    if len(layout) == 1 and set(named) <= set(request.inputs) and layout.names[0] not in named:
        named = {layout.names[0]: named}
    if named and not set(named) & set(layout):
        raise RunFailed(f"The gradient is given for {list(named)}, but the outputs are {list(layout)}.")
    grad = np.full((rows, layout.width, len(request.inputs)), np.nan)
    for name, output in layout.items():
        what, part = f"The gradient of {name!r}", named.get(name)
        if part is None or (values is not None and values.get(name) is None):
            continue
        if not isinstance(part, Mapping):
            grad[:, output.columns] = _derivatives(what, part, rows, output.shape, request)
            continue
        if not set(part) <= set(request.inputs):
            raise RunFailed(f"{what} names {list(part)}, not the inputs {list(request.inputs)}.")
        for column in np.flatnonzero(request.continuous):
            if (slope := part.get(request.inputs[column])) is not None:
                grad[:, output.columns, column] = _shaped(what, slope, rows, output.shape, request).reshape(rows, -1)
    return grad


def _derivatives(what: str, returned: Any, rows: int, shape: tuple[int, ...], request: Request) -> Array:
    """(rows, columns, m), from derivatives in all inputs or in the continuous ones, of values of this shape or flat."""
    array, inputs, columns = (
        _numbers(what, _in_input_order(returned, request)),
        len(request.inputs),
        int(np.prod(shape)),
    )
    count = inputs - len(request.discrete) if array.size != rows * columns * inputs else inputs
    is_flat = _squeezed(array.shape[request.vectorized :]) == _squeezed((columns, count))
    array = _shaped(what, array, rows, (columns, count) if is_flat else (*shape, count), request)
    array = array.reshape(rows, columns, count)
    if not request.discrete:
        return array
    grad = np.full((rows, columns, inputs), np.nan)
    grad[:, :, request.continuous] = array[:, :, request.continuous] if count == inputs else array
    return grad


def _split_by_output(grad: Any, layout: OutputSpace, request: Request) -> Any:
    """A DataArray with an axis whose labels name the outputs, as a mapping. Any other gradient as it is."""
    if is_xarray(grad) and not _is_named(grad) and set(layout).isdisjoint(request.inputs):
        for axis in grad.dims:
            if places := positions(axis_labels(grad, axis), layout.names):
                return {name: grad.isel({axis: place}) for name, place in zip(layout, places, strict=True)}
    return grad


def _in_input_order(grad: Any, request: Request) -> Any:
    """Derivatives whose labels name the inputs, with those last and in order. Any others as they are."""

    def order(labels: Any) -> list[int] | None:
        return matching(labels, request.inputs if len(labels) == len(request.inputs) else request.differentiable)

    if isinstance(grad, np.ndarray):
        return grad
    if is_xarray(grad):
        for axis in reversed(grad.dims):
            if places := order(axis_labels(grad, axis)):
                return grad.isel({axis: places}).transpose(..., axis)
    elif places := order(column_labels(grad) or getattr(grad, "_fields", None) or row_labels(grad)):
        return np.asarray(grad)[..., places]
    elif isinstance(grad, list | tuple) and grad and not np.isscalar(grad[0]):
        return [_in_input_order(part, request) for part in grad]
    return grad


def _shaped(what: str, returned: Any, rows: int, shape: tuple[int, ...], request: Request, advice: str = "") -> Array:
    """`returned` as (rows, *shape). Axes of length 1 may be absent or extra."""
    array = _numbers(what, returned)
    leading = (rows,) if request.vectorized else ()
    if array.shape[: len(leading)] != leading or _squeezed(array.shape[len(leading) :]) != _squeezed(shape):
        raise RunFailed(f"{what} has shape {array.shape}, and {leading + _squeezed(shape)} is expected.{advice}")
    return array.reshape(rows, *shape)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _numbers(what: str, returned: Any, advice: str = "") -> Array:
    if returned is None:
        raise RunFailed(f"{what} is None. The simulator must return it.")
    try:
        return real_array(what, returned).astype(float, copy=False)
    except DistridgeError as error:
        raise RunFailed(f"{what} must be real numbers, got {_brief(returned)}.{advice}") from error


def _is_named(returned: Any) -> bool:
    return hasattr(returned, "keys") or hasattr(returned, "_asdict")


def _named(returned: Any) -> dict[str, Any]:
    items = returned._asdict() if hasattr(returned, "_asdict") else returned
    return {str(name): items[name] for name in items.keys()}  # noqa: SIM118  (a Series iterates over its values)


def _brief(value: Any) -> str:
    return " ".join(repr(value).split())[:120]
