"""`reliability` on events whose probabilities are known, beside OpenTURNS's subset sampling. It counts runs."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import distridge as dr
from benchmarks.events import EVENTS, Event
from benchmarks.harness import Figure, main

SEEDS, OTHER_SEEDS, PEER_SEEDS, BATCH = 7, 3, 25, 4
# The median relative error that these must reach with their budgets. They are also run with half.
TARGETS = {"four_branches": 0.05, "curved_edge": 0.15, "curved_edge with gradients": 0.15}
LEVEL_SIZES = (100, 1000, 10_000)


def trials(name: str, event: Event, folder: Path, seeds: int, target: float | None) -> tuple[Figure, list[bool]]:
    """The median error, and whether each interval holds the truth."""
    options = {"inputs": event.inputs, "event": "f < 0", "budget": event.budget, "gradient": event.gradient}
    results = [
        dr.reliability(
            folder / f"{name} {event.budget} {seed}.zarr", event, **options, batch=BATCH, seed=seed, isolate=False
        )
        for seed in range(seeds)
    ]
    errors = [abs(each.probability / event.probability - 1) for each in results]
    holds = [each.interval[0] <= event.probability <= each.interval[1] for each in results]
    width = np.median([np.ptp(each.interval) / 2 / event.probability for each in results])
    detail = (
        f"at worst {max(errors):.1%}; intervals ±{width:.0%}, {sum(holds)} of {seeds} hold; "
        f"{sum(each.converged for each in results)} confirmed; "
        f"{np.median([len(each.regions) for each in results]):g} regions"
    )
    return Figure(f"{name}, {event.budget} runs: error", detail, float(np.median(errors)), at_most=target), holds


def coverage(holds: list[bool]) -> Figure:
    return Figure(
        "Intervals that hold the truth", f"{sum(holds)} of {len(holds)}", float(np.mean(holds)), at_least=0.85
    )


def targets(scratch: Path, quick: bool) -> Iterator[Figure]:
    holds = []
    for name, target in TARGETS.items():
        whole = EVENTS[name].budget
        for budget in [20] if quick else [whole, whole // 2]:
            event = replace(EVENTS[name], budget=budget)
            figure, own = trials(name, event, scratch, 1 if quick else SEEDS, target if budget == whole else None)
            holds += own
            yield figure
    yield coverage(holds)


def others(scratch: Path, quick: bool) -> Iterator[Figure]:
    holds = []
    for name in ["mixed"] if quick else [name for name in EVENTS if name not in TARGETS]:
        event = replace(EVENTS[name], budget=20) if quick else EVENTS[name]
        figure, own = trials(name, event, scratch, 1 if quick else OTHER_SEEDS, None)
        holds += own
        yield figure
    yield coverage(holds)


def subset_sampling(scratch: Path, quick: bool) -> Iterator[Figure]:
    if not (peers := os.environ.get("DISTRIDGE_PEERS")):
        return
    for name in ("four_branches", "curved_edge"):
        event = EVENTS[name]
        for size in LEVEL_SIZES[: 1 if quick else None]:
            script = Path(__file__).with_name("subset_peer.py")
            arguments = map(str, (len(event.inputs), PEER_SEEDS, size))
            printed = subprocess.check_output([Path(peers, "bin", "python"), script, name, *arguments], text=True)
            probabilities, runs = np.transpose(json.loads(printed.splitlines()[-1]))
            errors = np.abs(probabilities / event.probability - 1)
            work = f"OpenTURNS on {name}, {np.median(runs):,.0f} runs: error"
            yield Figure(work, f"at worst {errors.max():.0%}", float(np.median(errors)))


if __name__ == "__main__":
    main(targets, others, subset_sampling)
