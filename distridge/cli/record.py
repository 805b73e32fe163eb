"""distridge record"""

import click

from distridge.cli.import_table import columns_of
from distridge.cli.options import json_option, show


@click.command("record")
@click.argument("store")
@click.argument("table", type=click.Path(exists=True, dir_okay=False))
@click.option("--outputs", multiple=True, metavar="COLUMNS", help="The default is those with --gradients, or else all.")
@click.option("--gradients", type=(str, str), multiple=True, metavar="OUTPUT COLUMNS", help="Can be repeated.")
@click.option("--failed", multiple=True, metavar="MARK", help="A number or word that marks a failed run.")
@click.option("--reason", metavar="WORD", help="Add points that were not planned: 'design' if they are random draws.")
@json_option
def command(
    store: str,
    table: str,
    outputs: tuple[str, ...],
    gradients: tuple[tuple[str, str], ...],
    failed: tuple[str, ...],
    reason: str | None,
    as_json: bool,
) -> None:
    """Store the results of planned points that were run by hand. STORE may be a study file.

    TABLE has a column for each input and each output. A row with no value has failed.
    """
    from distridge import open_zarr, read_table, record
    from distridge.campaign.study import store_of

    store, slopes = store_of(store), {output: columns_of([columns]) for output, columns in gradients}
    chosen = columns_of(outputs) or list(slopes) or "*"
    runs = read_table(table, open_zarr(store).inputs.joint, chosen, slopes or None, failed=list(failed) or None)
    show(record(store, runs, reason=reason), as_json)
