"""`distridge report`."""

from typing import Any

import click

from distridge.cli.options import cluster_options, reading_options


@click.command("report")
@click.argument("store")
@click.option("-o", "--save", metavar="PAGE", default="report.html", show_default=True, help="Write the page here.")
@click.option("--overwrite", is_flag=True, help="Replace a page that is there already.")
@click.option("--model", metavar="MODEL", help="Use this saved model of the runs, and fit none.")
@click.option("--output", multiple=True, help="Report on this output only. Can be repeated.")
@click.option("--title", help="The page's heading.")
@reading_options
@cluster_options
def command(
    store: Any, save: str, overwrite: bool, model: str | None, output: tuple[str, ...], title: str | None
) -> None:
    """Write one self-contained web page on the runs in STORE, with the answer first.

    If a goal chose the runs, the page leads with its result.
    To choose the model's settings, save one with `distridge fit -o MODEL` and pass it as --model.
    """
    import distridge as dr

    page = dr.write_report(store, save, model=model, output=output or None, title=title, overwrite=overwrite)
    click.echo(f"Wrote {page}")
