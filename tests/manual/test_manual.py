"""Follows each page of the manual: its Python blocks in one script, and its shell blocks in between."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import distridge as dr
from distridge.cli import VERBS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# Only a page whose code names one of these needs the public data.
PUBLIC_FILES = re.findall(r"`(\w[\w-]*\.(?:txt|csv|npz|su2))`", (ROOT / "CONTRIBUTING.md").read_text())


def steps(page):
    blocks = re.findall(r"(<!-- not run -->\n)?```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
    return [
        code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)"
        for skipped, language, code in blocks
        if language in ("python", "sh") and not skipped
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if steps(page)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, request):
    script = "\n".join(["import subprocess", *steps(page)])
    for name in PUBLIC_FILES:
        if name in script:
            (tmp_path / name).symlink_to(request.getfixturevalue("public_data") / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "agg"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor


def test_the_reference_lists_every_public_name_and_verb():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in [*dr.__all__, *VERBS] if f"`{name}" not in reference] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if page.name != "index.md" and f"(docs/{page.name}" not in readme] == []
