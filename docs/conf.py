"""The manual as a site: `sphinx-build -W docs build/manual`. It needs no network, and nor do its pages."""

import inspect
import re
import sys
from pathlib import Path

import distridge

sys.path.insert(0, str(Path(__file__).parent))
from public import NAMES, RESULTS, members, returned

project = "distridge"
release = distridge.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
myst_heading_anchors = 4
# Docstrings mark code as Markdown does, and options such as --json keep their two dashes.
default_role = "literal"
smartquotes = False

html_theme = "furo"
html_title = f"distridge {release}"
html_show_copyright = html_copy_source = False
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]

add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
toc_object_entries_show_parents = "hide"


def address(name, thing):
    return f"distridge.{name}" if name in NAMES else f"{thing.__module__}.{name}"


GENERATED = {
    "site/calls": {name: thing for name, thing in NAMES.items() if inspect.isfunction(thing) and "." not in name},
    "site/classes": {name: thing for name, thing in NAMES.items() if inspect.isclass(thing) and name not in RESULTS},
    "site/results": dict(sorted(RESULTS.items())),
    "site/plots": {name: thing for name, thing in NAMES.items() if "." in name},
}
# Pages from outside this folder, and the pages here that include them.
INCLUDED = {
    "../CHANGELOG.md": "site/changelog.md",
    "../CONTRIBUTING.md": "site/contributing.md",
    "../examples/su2_naca0012/README.md": "site/su2.md",
}


def keep_links_inside(app, page, source):
    for outside, inside in INCLUDED.items():
        source[0] = source[0].replace(f"]({outside}", f"]({inside}")


def add_entries(app, page, source):
    for name, thing in GENERATED.get(page, {}).items():
        if not inspect.isclass(thing):
            entry = f".. autofunction:: {address(name, thing)}"
        else:
            # Users construct no result, so its arguments are left out.
            entry = f".. autoclass:: {address(name, thing)}{'()' * (name in RESULTS)}"
            if own := [member for member, *_ in members(thing)]:
                entry += f"\n   :undoc-members:\n   :members: {', '.join(own)}"
        source[0] += f"\n{entry}\n"


def complete_docstring(app, what, name, documented, options, lines):
    # The star of (N, *shape) starts no emphasis, and code may take a plural, as in `Output`s.
    lines[:] = [re.sub(r"(?<=[ (])\*(?=shape)|(?<=\w`)s\b", r"\\\g<0>", line) for line in lines]
    if inspect.isfunction(documented) and (kinds := returned(documented)):
        links = [f":class:`~{address(kind.__name__, kind)}`" for kind in kinds]
        lines += ["", f"Gives {' or '.join(links)}."]


def setup(app):
    app.connect("source-read", keep_links_inside)
    app.connect("source-read", add_entries)
    app.connect("autodoc-process-docstring", complete_docstring)
