"""The result and the history of a campaign's goal."""

from dataclasses import replace
from typing import Any

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.history import History
from distridge.adaptive.optimization import Optimization
from distridge.campaign.report import Status
from distridge.data.goal_store import Goal
from distridge.data.reasons import DESIGN, UNCHOSEN
from distridge.numerics.arrays import Array
from distridge.report import calibration, figures
from distridge.report.inputs import value_in_words
from distridge.report.outcome import Outcome
from distridge.report.tables import Amounts, Listing
from distridge.results.findings import listed, number, percent
from distridge.results.summaries import counted

# A search has not settled if this last share of its runs made this share of its gain.
LATE_RUNS, LATE_GAIN = 0.2, 0.05
# The answer itself gives the best run's inputs if they are so few.
NAMED = 4
ORIGINS = {"": "Given beforehand", DESIGN: "Drawn from the inputs' distribution"}


def outcome(status: Status, history: History, known: Outcome | None = None) -> Outcome:
    """The goal's answer, unless that is `known`, with how it came about."""
    assert status.goal
    answers = {"optimize": _optimum, "reliability": _probability, "explore": _accuracy, "calibrate": _posterior}
    found = known or answers[status.goal.kind](status.goal, history)
    unfinished = f"The campaign is not finished: {counted(status.pending, 'run')} still to end."
    return replace(
        found,
        doubts=found.doubts + [unfinished] * bool(status.pending),
        tables=found.tables | {"Where the runs came from": _origins(history)},
        figures=[*figures.of_progress(status), *found.figures],
    )


def _origins(history: History) -> Listing:
    rows = [
        [ORIGINS.get(reason, f"Chosen: {reason}")]
        + [f"{np.count_nonzero(own & (history.reasons == reason)):,}" for own in (history.done, history.failed)]
        for reason in dict.fromkeys(history.reasons[~history.pending].tolist())
    ]
    return Listing.of(["Runs", "Done", "Failed"], rows)


def _amounts(history: History, output: str, spread: float = 0.0) -> Amounts:
    return Amounts(history.layout[output].unit if output in history.layout else None, spread)


def _in_words(condition: Condition, history: History) -> str:
    relation = ("≤<", "≥>")[condition.is_above][condition.is_strict]
    return f"{condition.output} {relation} {_amounts(history, condition.output)(condition.threshold)}"


def _optimum(goal: Goal, history: History) -> Outcome:
    search = Optimization(**goal.settings)
    standings, result = search.standings(history), goal.result or {}
    aim = f"{'least' if search.side > 0 else 'greatest'} {search.output}"
    limits = listed([_in_words(each, history) for each in search.constraints])
    title = f"The {aim}" + f" with {limits}" * bool(limits)
    if not len(standings.order):
        return Outcome(title, "No run has given a result yet.")
    row, values = result.get("row", standings.order[0]), history.values(search.output)
    amount, runs = _amounts(history, search.output, _resolution(values)), counted(int(history.done.sum()), "run")
    doubts = list(result.get("notes", ()))
    outputs, design = _outputs(history, row, search.constraints), _design(history, row, standings.region.box.ends)
    if standings.is_feasible[row]:
        settings = [f"{name} = {value}" for name, value, _ in design.leading.rows]
        place = f", at {listed(settings)}" if len(settings) <= NAMED else ""
        answer = f"The best of {runs} gives {amount(values[row])}{place}."
        drawn = standings.is_feasible & np.isin(history.reasons, UNCHOSEN)
        if drawn.any() and not drawn[row]:
            first = search.side * standings.costs[drawn].min()
            answer += f" Among the runs that the search did not choose, the best gave {amount(first)}."
        if interval := result.get("interval"):
            rough = replace(amount, spread=interval[1] - interval[0])
            answer += (
                f" With the noise, expect {rough(result['expected'])} there (95% interval {rough.between(*interval)})."
            )
        else:
            doubts += _unsettled(np.where(standings.is_feasible, standings.costs, np.inf)[history.done], amount)
    else:
        answer = f"None of {runs} is feasible. The one that comes nearest gives {amount(values[row])}."
    grounds = f"The answer is a run that the simulator made: row {row} of the store."
    return Outcome(title, answer, doubts, grounds, {"Its outputs": outputs, "Its inputs": design})


def _resolution(values: Array) -> float:
    """The runs near an optimum differ far less than all runs do."""
    return float(np.nanstd(values)) / 100


def _unsettled(costs: Array, amount: Amounts) -> list[str]:
    """`costs` are in the runs' order, and infinite for those that are not feasible."""
    late = max(1, int(LATE_RUNS * len(costs)))
    before, feasible = costs[:-late].min(initial=np.inf), costs[np.isfinite(costs)]
    if before - costs.min() <= LATE_GAIN * (np.median(feasible[: max(1, len(feasible) // 4)]) - costs.min()):
        return []
    gain = f"gained {Amounts(amount.unit)(before - costs.min())}" if before < np.inf else "gave the first valid result"
    return [f"The last {counted(late, 'run')} {gain}, so a larger budget may well do better."]


def _outputs(history: History, row: int, constraints: list[Condition]) -> Listing:
    rows = []
    for name in (name for name, placed in history.layout.items() if placed.size == 1):
        if not np.isnan((values := history.values(name))[row]):
            limits = [
                f"{_in_words(each, history)} {'holds' if each.holds(values[row]) else 'is broken'}"
                for each in constraints
                if each.output == name
            ]
            value = _amounts(history, name, _resolution(values))(values[row])
            rows.append([name, value, "; ".join(limits)][: 2 + bool(constraints)])
    return Listing.of(["Output", "Value", "Constraint"][: 2 + bool(constraints)], rows, words=3)


def _design(history: History, row: int, ends: Array) -> Listing:
    """`ends` (2, m) are those of the search."""
    inputs, x, spans = history.inputs, history.x[row], ends[1] - ends[0]
    is_low, is_high = (np.abs(x - ends) < 1e-6 * spans) & ~inputs.categorical
    places = np.select([is_low, is_high], ["at its lower limit", "at its upper limit"], "").tolist()
    rows = [
        [name, value_in_words(value, unit, span / 100), place]
        for (name, value), unit, span, place in zip(inputs.decode(x).items(), inputs.units, spans, places, strict=True)
    ]
    return Listing.of(["Input", "Value", ""], rows, words=3)


def _probability(goal: Goal, history: History) -> Outcome:
    event = Condition.parse(goal.settings["event"])
    title, result = f"The probability of {_in_words(event, history)}", goal.result
    if result:
        probability, interval, doubts = result["probability"], result["interval"], [*filter(None, [result["advice"]])]
    elif goal.trace:
        probability, interval = goal.trace[-1]["value"], goal.trace[-1]["interval"]
        doubts = ["This is the estimate so far. The campaign has not concluded, and so has not confirmed it."]
    else:
        return Outcome(title, "There are too few runs for an estimate yet.")
    odds = f", or about 1 in {float(f'{1 / probability:.2g}'):,.12g}" if 0 < probability < 0.1 else ""
    answer = f"It is {_chance(probability)}{odds}."
    answer += f" The 95% interval is {' to '.join(map(_chance, interval))}." if interval else ""
    met = np.count_nonzero(event.holds(history.values(event.output)))
    grounds = (
        f"{met:,} of the {counted(int(history.done.sum()), 'run')} met the event. That share is not its probability, "
        "as runs were placed near it."
    )
    return Outcome(title, answer, doubts, grounds, _of_estimates(result, history) if result else {})


def _chance(probability: float) -> str:
    """With the digits that tell it from 1."""
    return number(probability, 1 - probability)


def _of_estimates(result: dict[str, Any], history: History) -> dict[str, Listing]:
    units = dict(zip(history.inputs.names, history.inputs.units, strict=True))
    spreads = dict(zip(history.inputs.names, history.x.std(axis=0), strict=True))
    estimates = [
        [name, _chance(own["probability"]), f"{_chance(own['low'])} to {_chance(own['high'])}"]
        for name, own in (("A surrogate", result["surrogate"]), ("Importance-sampled runs", result["sampled"]))
        if own
    ]
    regions = [
        [
            "; ".join(f"{n} = {value_in_words(each['inputs'][n], units[n], spreads[n])}" for n in each["leading"]),
            percent(each["share"]),
            f"{len(each['rows']):,}",
        ]
        for each in result["regions"]
    ]
    return {
        "Where it happens": Listing.of(["Near", "Share of the probability", "Runs there"], regions),
        "The estimates that it rests on": Listing.of(["From", "Probability", "95% interval"], estimates),
    }


def _accuracy(goal: Goal, history: History) -> Outcome:
    tolerance = goal.settings["tolerance"]
    title = f"A model within {percent(tolerance)} of the standard deviation"
    if not goal.trace:
        return Outcome(title, "There are too few runs for a model yet.")
    last, result = goal.trace[-1], goal.result or {}
    answer = f"After {counted(last['runs'], 'run')}, the validated error is {percent(last['value'])}."
    # Each model's first note says how its exploration ended.
    models = [result] if isinstance(result.get("output"), str) else result.values()
    endings = {
        f"{each['output']}: {each['report']['notes'][0]}": curve["errors"][-1] <= tolerance
        for each in models
        if (curve := each["report"].get("learning_curve"))
    }
    answer += f" That is {'within' if last['value'] <= tolerance else 'above'} the tolerance."
    doubts, met = ([text for text in endings if endings[text] == side] for side in (False, True))
    return Outcome(title, answer, doubts, " ".join(met))


def _posterior(goal: Goal, history: History) -> Outcome:
    if goal.result:
        return calibration.of_stored(goal.result, history.inputs)
    return Outcome("The inputs that match a measurement", "The campaign has not concluded, so it has no posterior yet.")
