"""The manual as a site: `sphinx-build -W docs build/manual`. It needs no network, and nor do its pages."""

import re

import distridge

project = "distridge"
release = distridge.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
myst_heading_anchors = 4
# Docstrings mark code as Markdown does.
default_role = "literal"

html_theme = "furo"
html_title = f"distridge {release}"
html_show_copyright = html_copy_source = False

# What only the package's own layers use: a member of any class, a member of one class, or a whole result.
# All else is public, and tests/manual requires its docstring.
INTERNAL = {
    *("after_passes", "analysis", "cautions", "gaps", "interval_at", "profile", "require_cover", "require_directions"),
    *("span", "title", "validation", "value_at", "warn", "FieldModel.minimize", "FieldModel.maximize"),
    *("cdf", "decode", "levels", "nearest", "number", "scaling", "support", "Distribution.to_dict"),
    *("agrees_with", "extent", "fits", "from_dict", "of", "over", "Output.to_dict", "arrays", "output_index"),
    *("check", "identity", "input_formats", "live_files", "run", "workspace", "Shadow"),
}

autodoc_default_options = {"members": True, "inherited-members": "BaseException,Mapping,tuple,_Estimator"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"


def escape_stars(app, what, name, documented, options, lines):
    """The star of a shape such as (N, *shape) starts no emphasis."""
    lines[:] = [re.sub(r"(?<=[ (])\*(?=shape)", r"\\*", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_stars)
