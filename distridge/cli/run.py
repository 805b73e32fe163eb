"""distridge run"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from distridge.cli.options import cluster_options, json_option, show, study_cluster
from distridge.cli.sample import check_inputs, plan, study_argument
from distridge.errors import DistridgeError

if TYPE_CHECKING:
    from distridge.campaign.study import Study


@click.command("run")
@study_argument
@click.argument("store", required=False)
@click.option("--retry-failed", is_flag=True, help="Also run the rows that failed before, or that lack an output.")
@click.option(
    "--on-change",
    type=click.Choice(["error", "keep", "rerun"]),
    default="error",
    help="What to do with the results of a different simulator. rerun also replaces those of the same one.",
)
@json_option
@cluster_options
def command(study_file: str, store: str | None, retry_failed: bool, on_change: str, as_json: bool) -> None:
    """Run the simulator on what is left of a study, planning it first if need be.

    With a [goal], the campaign chooses its own runs, and the answer is printed.
    """
    from distridge import evaluate, status
    from distridge.campaign.designs import follow_design
    from distridge.campaign.study import Study
    from distridge.data.location import Location
    from distridge.engine.scheduler import Scheduler

    study = Study.read(study_file)
    store = store or study.store
    campaign = _pursuit(study) if "goal" in study.tables else evaluate
    # A cluster that the options chose comes before the study file's.
    own_cluster = study.cluster is not None and Scheduler.of().client is None
    with contextlib.ExitStack() as stack:
        stack.enter_context(study.importable())
        simulator, settings = study.simulator()
        if own_cluster:
            stack.enter_context(study_cluster(study))
        # Only here, as under MPI every rank runs the lines above.
        if campaign is evaluate or "n" in study.design:
            if Location.of(store).is_vacant():
                plan(study, store)
            check_inputs(study, store)
            follow_design(store, study.design)
        try:
            report = campaign(store, simulator, retry_failed=retry_failed, on_change=on_change, **settings)
        except KeyboardInterrupt:
            show(status(store), as_json)
            click.echo("Stopped. The same command resumes.", err=True)
            raise SystemExit(130) from None
    show(report, as_json)
    if campaign is evaluate and (report.pending or not report.done):
        raise SystemExit(1)


def _pursuit(study: "Study") -> Callable[..., Any]:
    """What takes the place of `evaluate`. The goal is checked here, before any cluster is started."""
    from distridge.adaptive.goals import proposer_for
    from distridge.adaptive.loop import answer

    keywords, limits = study.goal()
    proposer = proposer_for(keywords, "[goal]")
    if "budget" not in limits:
        raise DistridgeError(
            f"[goal] in {study.path} needs a budget: the most calls of the simulator, as in budget = 100."
        )
    return partial(answer, proposer=proposer, inputs=study.inputs_if_any(), **limits)
