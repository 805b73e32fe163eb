"""The templates. Every value put into them is escaped."""

from functools import cache
from typing import Any

import jinja2

from distridge.report import findings
from distridge.results.summaries import counted


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("distridge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": findings.number, "percent": findings.percent, "counted": counted}
    environment.globals["findings"] = findings
    return environment
