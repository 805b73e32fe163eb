"""What a user should know about the rows that were surveyed, in sentences."""

from distridge.numerics.names import listed
from distridge.training.survey import MAX_CHOSEN, MORE_DRAWS, Surveyed, few_draws, named

# An input is called skewed where it reaches this many times as far above its mean as below.
SKEW = 4
LISTED_ROWS = 10


def notes_on(surveyed: Surveyed) -> list[str]:
    plan, inputs, found, aside = surveyed.plan, surveyed.scaling.inputs, surveyed.findings, surveyed.set_aside
    notes = []
    if surveyed.of_chosen:
        notes.append(_on_chosen(surveyed))
    for numbers, part in ((aside.values, "values"), (aside.gradients, "gradients")):
        if len(numbers):
            notes.append(
                f"The other runs contradict the {part} of these rows, which were set aside: "
                f"{listed(list(map(str, numbers)), LISTED_ROWS)}. Check whether the simulator diverged there. "
                "keep_outliers=True keeps them."
            )
    if surveyed.marker:
        notes.append(
            f"Many runs give exactly {surveyed.marker.values[0]:g}. If that marks a failed run, put NaN in its place: "
            "as it is, the model and its moments describe the failures too."
        )
    if skipped := plan.rows - surveyed.draws - surveyed.chosen_rows - len(aside.values):
        reasons = "no result, NaN or infinite values, or zero weight"
        if inputs.logarithmic.any():
            reasons += ", or a log-scale input that is not positive"
        notes.append(f"{skipped:,} of {plan.rows:,} rows were left out: {reasons}.")
    if plan.has_gradients and not any(each and each.with_gradients for each in (found, surveyed.of_chosen)):
        notes.append("This output has no gradients, so its values alone were used.")
    elif plan.has_gradients and (without := found.rows - found.with_gradients - len(aside.gradients)) > 0:
        notes.append(f"{without:,} of the {found.rows:,} rows used have a value and no finite gradient.")
    if (lacking := surveyed.data.without_derivative).any():
        notes.append(
            f"The gradients have no derivative for {named(inputs, lacking)}, so their eigenvectors leave that out. "
            "A fit learns it from the values."
        )
    elif found.partial_gradients:
        notes.append(f"{found.partial_gradients:,} gradients lack some derivatives. Their others were used.")
    if found.outside:
        notes.append(f"{found.outside:,} rows lie outside the declared bounds, and were kept.")
    if not inputs.declared.all():
        which = named(inputs, ~inputs.declared) if inputs.declared.any() else "The inputs"
        notes.append(f"{which} are undeclared, and were standardised by their sample mean and deviation.")
    x = found.x
    if (skewed := ~inputs.declared & (x.low > 0) & (x.high - x.mean > SKEW * (x.mean - x.low))).any():
        notes.append(
            f"These inputs have a long upper tail, of which a few runs tell little: {named(inputs, skewed)}. "
            "Declaring them LogUniform or LogNormal often fits far better."
        )
    if (constant := (x.deviation == 0) & ~inputs.fixed).any():
        notes.append(f"These inputs are constant in the rows used: {named(inputs, constant)}.")
    return notes


def _on_chosen(surveyed: Surveyed) -> str:
    plan = surveyed.plan
    count = f"{surveyed.chosen_rows:,} of the {surveyed.chosen_rows + surveyed.draws:,} runs were chosen by a goal"
    if plan.is_pooled:
        return (
            f"{count}, and {few_draws(surveyed.draws, plan.output)}. So the error over it is not measured, but "
            f"estimated from how it grows away from the runs. {MORE_DRAWS}"
        )
    which = "They teach" if surveyed.chosen_rows <= MAX_CHOSEN else f"About {MAX_CHOSEN:,} of them teach"
    return (
        f"{count}. {which} the model; C, the moments, the error and the intervals rest on the other "
        f"{surveyed.draws:,}, which were drawn from the inputs' distribution."
    )
