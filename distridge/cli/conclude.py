"""distridge conclude"""

from typing import Any

import click

from distridge.cli.options import json_option, show
from distridge.cli.propose import goal_options


@click.command("conclude")
@goal_options
@json_option
def command(store: str, inputs: Any, goal: dict[str, Any], as_json: bool) -> None:
    """Give a goal's answer from the runs so far. SOURCE and the goal are as for `propose`."""
    from distridge import conclude

    show(conclude(store, inputs=inputs, **goal), as_json)
