"""The built manual: `sphinx-build -W docs build/manual`, which itself refuses broken links."""

import re
from pathlib import Path

import pytest
from public import NAMES, RESULTS, members

from distridge.cli import VERBS

pytestmark = pytest.mark.site
SITE = Path(__file__).parents[2] / "build/manual"
ELSEWHERE = r"""["']?(?:https?:)?//"""
# Anything with an address but a link that the reader follows, and what style sheets import.
FETCHES = rf"<(?!a\b)\w+[^<>]*\b(?:src|href|srcset|data)={ELSEWHERE}[^>]*|(?:url\(|@import )\s*{ELSEWHERE}\S*"


def test_the_pages_fetch_nothing_from_elsewhere():
    files = [*SITE.rglob("*.html"), *SITE.rglob("*.css")]
    assert SITE / "index.html" in files
    assert [found for file in files for found in re.findall(FETCHES, file.read_text())] == []


def test_the_reference_has_every_name_member_and_verb():
    pages = "".join(page.read_text() for page in (SITE / "site").glob("*.html"))
    wanted = [*NAMES, *RESULTS]
    for name, thing in (NAMES | RESULTS).items():
        wanted += [f"{name}.{member}" for member, *_ in members(thing)] if isinstance(thing, type) else []
    anchors = re.findall(r'id="(distridge[\w.-]+)"', pages)
    assert [name for name in wanted if not any(anchor.endswith(f".{name}") for anchor in anchors)] == []
    assert [verb for verb in VERBS if f"distridge-{verb}" not in anchors] == []
