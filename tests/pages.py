"""Reading a report as its recipient sees it."""

import base64
import html
import re
from xml.etree import ElementTree

import distridge as dr


def words(page):
    """What a reader sees."""
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", page)).split())


def figures(page):
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', page)
    return {
        html.unescape(title): ElementTree.fromstring(base64.b64decode(html.unescape(image))) for image, title in found
    }


def report(tmp_path, source, **options):
    return dr.write_report(source, tmp_path / "report.html", **options).read_text(encoding="utf-8")


def summary(page):
    return words(page[: page.index("</section>")])


def tables(page, heading):
    """Those that have this heading of a column, each as its rows' cells by heading, under their first cell."""
    found = []
    for table in re.findall(r"(?s)<table.*?</table>", page):
        rows = re.findall(r"(?s)<tr>.*?</tr>", table)
        head, *body = ([words(cell) for cell in re.findall(r"(?s)<t[hd] .*?</t[hd]>", row)] for row in rows)
        if heading in head:
            found.append({row[0]: dict(zip(head, row, strict=True)) for row in body})
    return found
