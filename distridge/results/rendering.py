"""The templates. Every value put into them is escaped."""

from functools import cache
from typing import Any

from distridge.analysis.surrogate import quantity
from distridge.results import findings
from distridge.results.summaries import counted, error_region


def render(package: str, template: str, **values: Any) -> str:
    return _environment(package).get_template(template).render(values)


@cache
def _environment(package: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": findings.number, "percent": findings.percent, "counted": counted}
    environment.globals |= {"findings": findings, "error_region": error_region, "quantity": quantity}
    return environment
