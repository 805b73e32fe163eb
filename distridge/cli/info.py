"""`distridge info`."""

import click

from distridge.cli.options import json_option, show


@click.command("info")
@click.argument("store")
@json_option
def command(store: str, as_json: bool) -> None:
    """Describe a store of runs or a saved model, without reading the runs."""
    import distridge as dr
    from distridge.data.model_store import holds_model
    from distridge.results.contents import Contents

    show(dr.load(store) if holds_model(store) else Contents(dr.open_zarr(store)), as_json)
