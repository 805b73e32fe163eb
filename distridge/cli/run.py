"""distridge run"""

import contextlib

import click

from distridge.cli.options import cluster_options, json_option, show, study_cluster
from distridge.cli.sample import check_inputs, plan, study_argument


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
    """Run the simulator on what is left of a study, planning it first if need be."""
    from distridge import evaluate, status
    from distridge.campaign.designs import follow_design
    from distridge.campaign.study import Study
    from distridge.data.location import Location
    from distridge.engine.scheduler import Scheduler

    study = Study.read(study_file)
    store = store or study.store
    # A cluster that the options chose comes before the study file's.
    own_cluster = study.cluster is not None and Scheduler.of().client is None
    with contextlib.ExitStack() as stack:
        stack.enter_context(study.importable())
        simulator, settings = study.simulator()
        if own_cluster:
            stack.enter_context(study_cluster(study))
        # Only here, as under MPI every rank runs the lines above.
        if Location.of(store).is_vacant():
            plan(study, store)
        check_inputs(study, store)
        follow_design(store, study.design)
        try:
            report = evaluate(store, simulator, retry_failed=retry_failed, on_change=on_change, **settings)
        except KeyboardInterrupt:
            show(status(store), as_json)
            click.echo("Stopped. The same command resumes.", err=True)
            raise SystemExit(130) from None
    show(report, as_json)
    if report.pending or not report.done:
        raise SystemExit(1)
