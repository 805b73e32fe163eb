"""distridge status"""

import click

from distridge.cli.options import json_option, show
from distridge.errors import DistridgeError


@click.command("status")
@click.argument("store")
@click.option(
    "--log",
    "row",
    type=int,
    metavar="ROW",
    help="Print the reason and the log of a row that failed, or that lacks an output.",
)
@json_option
def command(store: str, row: int | None, as_json: bool) -> None:
    """Show how far a campaign is, and where it fails. STORE may be a study file."""
    from distridge import status
    from distridge.campaign.study import store_of

    if row is not None and as_json:
        raise click.UsageError("--log prints text, so it does not go with --json.")
    report = status(store_of(store))
    if row is None:
        return show(report, as_json)
    failure = next((failure for failure in (*report.failures, *report.incomplete) if failure.row == row), None)
    if failure is None:
        raise DistridgeError(f"Row {row} has not failed. Those that have are listed by status --json.")
    click.echo(f"Row {row}: {failure.reason}\n{failure.log}".rstrip())
