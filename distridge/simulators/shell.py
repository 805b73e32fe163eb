"""Labels written into a shell's text, so that they stay text."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

SHELL = re.compile(r"(ba|da|a|k|z)?sh")
# What is over by the time that a label is reached, and then a quote or a comment that is still open.
PIECES = re.compile(
    r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<![^\s;&|(])\#[^\n]*\n|(?P<open>['"]|(?<![^\s;&|(])\#).*\Z""", re.DOTALL
)


def inline_script(step: Sequence[str]) -> int | None:
    """The position of the word that a shell takes as its script, after -c."""
    options = (i for i in _after_shell(step) if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", step[i]))
    return next((i for option in options for i in range(option, len(step)) if not step[i].startswith("-")), None)


def is_script(name: str, text: str, steps: Sequence[Sequence[str]]) -> bool:
    """Whether a shell reads this file, by its ending, its first line or a command that names it."""
    first_line = text.partition("\n")[0].split() if text.startswith("#!") else []
    named = (next((step[i] for i in _after_shell(step) if not step[i].startswith("-")), "") for step in steps)
    return bool(SHELL.fullmatch(Path(name).suffix[1:]) or _has_shell(first_line)) or Path(name) in map(Path, named)


def quoted(label: str, before: str) -> str | None:
    """The label as it must be written after the text `before`. None where no way is sure."""
    if shlex.quote(label) == label:
        return label
    nested = before.count("`") % 2 or before.count("(") > before.count(")") or re.search(r"\$\{[^}]*\Z", before)
    if nested or "\n" in label or "<<" in before or "$'" in before or before.endswith(("\\", "$")):
        return None
    quote = next((piece["open"] for piece in PIECES.finditer(before) if piece["open"]), "")
    if quote == "'":
        return label.replace("'", "'\\''")
    return re.sub(r'([$`"\\])', r"\\\1", label) if quote == '"' else shlex.quote(label)


def _has_shell(words: Sequence[str]) -> bool:
    return any(SHELL.fullmatch(word.rpartition("/")[2]) for word in words)


def _after_shell(step: Sequence[str]) -> range:
    first = next((i for i, word in enumerate(step) if _has_shell([word])), len(step))
    return range(first + 1, len(step))
