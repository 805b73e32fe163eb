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
from distridge.simulators.base import Request, RunFailed, Simulator, Unavailable

LOG_CHARACTERS = 8000
REASON_CHARACTERS = 400


@dataclass(frozen=True)
class Outcome:
    """For n rows: `values` (n, k) and perhaps `grad` (n, k, m), or else the `reason` that there are none."""

    seconds: float = 0.0
    outputs: tuple[str, ...] = ()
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
        if request.outputs is None and len(outcome.outputs) == len(x) > 1:
            # A square result has the right shape even if it is transposed. That of one row has not.
            _outcome(simulator.run(x[:1], request, directory), 1, request)
    except RunFailed as error:
        outcome = Outcome(reason=str(error), unavailable=isinstance(error, Unavailable))
    except (Exception, SystemExit) as error:
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if Path(frame.filename).parent != Path(__file__).parent]
        outcome = Outcome(reason=f"{type(error).__name__}: {error}", log="".join(trace.format())[-LOG_CHARACTERS:])
    return replace(outcome, seconds=(end or time.perf_counter()) - start, reason=outcome.reason[:REASON_CHARACTERS])


def _outcome(returned: Any, rows: int, request: Request) -> Outcome:
    grad = None
    if request.gradient:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise RunFailed(f"With gradient=True the simulator must return the pair (f, grad), got {_brief(returned)}.")
        returned, grad = returned
    outputs, values = _values(returned, rows, request)
    if not request.gradient:
        return Outcome(outputs=outputs, values=values)
    if not _is_named(grad) and _is_named(returned):
        # The rows of a plain gradient follow the order in which the simulator named its outputs.
        given = tuple(_named(returned))
        grad = _gradient(grad, given, rows, request)[:, [given.index(name) for name in outputs]]
    else:
        grad = _gradient(grad, outputs, rows, request)
    return Outcome(outputs=outputs, values=values, grad=grad)


def _values(returned: Any, rows: int, request: Request) -> tuple[tuple[str, ...], Array]:
    if _is_named(returned):
        named = _named(returned)
        outputs = request.outputs or tuple(named)
        if not outputs or not set(outputs) <= set(named):
            raise RunFailed(f"The simulator returned the outputs {list(named)}, and {list(outputs)} are expected.")
        return outputs, np.hstack([_shaped(f"Output {name!r}", named[name], rows, (1,), request) for name in outputs])
    if request.vectorized and isinstance(returned, tuple):
        returned = np.hstack([_shaped("Each output", part, rows, (1,), request) for part in returned])
    array = _numbers("The result", returned, " If it is the pair (f, grad), pass gradient=True.")
    count = len(request.outputs) if request.outputs else max(1, array.size // rows)
    outputs = request.outputs or (("f",) if count == 1 else tuple(f"f{i + 1}" for i in range(count)))
    return outputs, _shaped("The result", array, rows, (count,), request)


def _gradient(returned: Any, outputs: tuple[str, ...], rows: int, request: Request) -> Array:
    inputs = len(request.inputs)
    if not _is_named(returned):
        if not isinstance(returned, list | tuple) or not any(part is None for part in returned):
            return _shaped("The gradient", returned, rows, (len(outputs), inputs), request)
        if len(returned) != len(outputs):
            raise RunFailed(f"The gradient has {len(returned)} entries with None among them, for {list(outputs)}.")
        returned = dict(zip(outputs, returned, strict=True))
    named = _named(returned)
    if len(outputs) == 1 and set(named) == set(request.inputs) and outputs[0] not in named:
        named = {outputs[0]: named}
    if not set(named) & set(outputs):
        raise RunFailed(f"The gradient is given for {list(named)}, but the outputs are {list(outputs)}.")
    grad = np.full((rows, len(outputs), inputs), np.nan)
    for index, name in enumerate(outputs):
        part = named.get(name)
        if isinstance(part, Mapping):
            if set(part) != set(request.inputs):
                raise RunFailed(f"The gradient of {name!r} names {list(part)}, not the inputs {list(request.inputs)}.")
            part = np.stack([part[key] for key in request.inputs], axis=-1)
        if part is not None:
            grad[:, index] = _shaped(f"The gradient of {name!r}", part, rows, (inputs,), request)
    return grad


def _shaped(what: str, returned: Any, rows: int, shape: tuple[int, ...], request: Request) -> Array:
    """`returned` as (rows, *shape). Axes of length 1 may be absent or extra."""
    array = _numbers(what, returned)
    leading = (rows,) if request.vectorized else ()
    wanted = tuple(size for size in shape if size != 1)
    if array.shape[: len(leading)] != leading or tuple(s for s in array.shape[len(leading) :] if s != 1) != wanted:
        raise RunFailed(f"{what} has shape {array.shape}, and {leading + wanted} is expected.")
    return array.reshape(rows, *shape)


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
