"""The `distridge` command. Each verb is a module here, which imports the library only when it runs."""

import importlib
from typing import Any

import click

from distridge import __version__
from distridge.cli.options import stopping_on_sigterm
from distridge.engine.allocator import reuse_freed_memory
from distridge.errors import DistridgeError

# Verb → module of this package that holds it as `command`, in the order of a study.
VERBS = {
    "sample": "sample",
    "run": "run",
    "status": "status",
    "propose": "propose",
    "record": "record",
    "conclude": "conclude",
    "import": "import_table",
    "info": "info",
    "fit": "fit",
    "report": "report",
    "analyze": "analyze",
    "optimize": "optimize",
    "calibrate": "calibrate",
    "predict": "predict",
}


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{VERBS[cmd_name]}").command if cmd_name in VERBS else None

    def invoke(self, ctx: click.Context) -> Any:
        reuse_freed_memory()
        try:
            with stopping_on_sigterm():
                return super().invoke(ctx)
        except DistridgeError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="distridge")
def main() -> None:
    """Find the input directions that matter to a simulator, and fit a surrogate along them."""
