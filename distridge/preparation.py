"""From a user's samples to a `Study`: where the methods meet the engine."""

from collections.abc import Sequence
from typing import Any

from distridge.data.samples import Samples
from distridge.data.stored_array import StoredArray
from distridge.engine.tree import Passes
from distridge.errors import DistridgeError
from distridge.methods.gradient_check import check_gradients
from distridge.methods.study import MOST_DENSE_INPUTS, Request, Study, survey


def chosen_outputs(samples: Samples, output: str | int | Sequence[str | int] | None) -> list[int]:
    """The columns of `f` that `output` names. None names them all."""
    if output is None:
        return list(range(len(samples.outputs)))
    names = output if isinstance(output, list | tuple) and output else [output]
    return list(dict.fromkeys(samples.output_index(name) for name in names))  # type: ignore[arg-type]


def prepare(
    samples: Samples, output: int, scheduler: Any, check: bool, several_passes: bool = False, **wanted: Any
) -> tuple[Study, Passes]:
    """Survey one output. `wanted` holds the remaining fields of a `Request`.

    With `several_passes`, rows that fit in memory are kept there from the first pass on.
    """
    request = Request(
        output=samples.outputs[output],
        rows=len(samples),
        inputs=samples.inputs,
        physical_gradients=samples.grad_units == "physical",
        has_gradients=samples.grad is not None,
        **wanted,
    )
    if request.is_wide and not request.has_gradients:
        raise DistridgeError(
            f"Without gradients the limit is {MOST_DENSE_INPUTS:,} inputs, and x has {len(samples.inputs):,}. "
            "Provide grad, or check that x has one row for each run."
        )
    passes = Passes(samples, output, scheduler, 8 * request.summary_values)
    if request.is_wide or (several_passes and request.pilot(len(samples.inputs), len(samples)).share < 1):
        passes.expect_more()
    study = survey(passes, request)
    if check:
        check_gradients(study)
    passes.expect_more()
    return study.in_leading_span() if request.is_wide else study, passes


def store_notes(samples: Samples) -> tuple[str, ...]:
    stored = [array for array in samples.arrays.values() if isinstance(array, StoredArray)]
    return tuple(note for array in stored for note in array.notes())
