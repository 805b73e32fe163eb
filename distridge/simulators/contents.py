"""Digests of files and folders. The comments of scripts do not count."""

import ast
import hashlib
import os
import stat
from pathlib import Path
from typing import Any

SCRIPT_SUFFIXES = {".py", ".sh", ".bash", ".jl", ".R", ".r", ".m", ".pl", ".rb", ".js", ".lua", ".tcl"}
# A larger file counts by its size and time, as every worker would otherwise read all of it.
MAX_HASHED_BYTES = 2**30


class Contents:
    """Reads a file again only once its stamp has changed."""

    def __init__(self) -> None:
        self._digests: dict[tuple[str, int], str] = {}

    def digest(self, path: str) -> str | None:
        """None for what is absent, cannot be read, or is neither a file nor a folder."""
        try:
            facts = os.stat(path)
            if stat.S_ISDIR(facts.st_mode):
                names = sorted(set(os.listdir(path)) - {"__pycache__"})
                return hashed(*(f"{name}/{self.digest(os.path.join(path, name))}" for name in names))
            if not stat.S_ISREG(facts.st_mode):
                return None
            key = path, facts.st_ctime_ns
            if key not in self._digests:
                is_huge = facts.st_size > MAX_HASHED_BYTES
                self._digests[key] = hashed(
                    f"{facts.st_size} {facts.st_mtime:.0f}" if is_huge else _meaning(Path(path))
                )
            return self._digests[key]
        except OSError:
            return None

    def earlier(self, path: str, stamp: int) -> str | None:
        """The digest that a file had at that stamp, if it was taken."""
        return self._digests.get((path, stamp))


def hashed(*pieces: Any) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece)
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]


def _meaning(path: Path) -> str | bytes:
    with path.open("rb") as file:
        if path.suffix == ".py":
            return _python(file.read())
        if path.suffix in SCRIPT_SUFFIXES or file.peek(2).startswith(b"#!"):
            code = (line for line in file if line.startswith(b"#!") or not line.lstrip().startswith(b"#"))
            return b"\n".join(filter(None, map(bytes.rstrip, code)))
        return hashlib.file_digest(file, "sha256").digest()


def _python(source: bytes) -> str | bytes:
    """The source in one layout, without comments and docstrings. As it is, if it does not parse here."""
    try:
        tree = ast.parse(source)
        for node in ast.walk(tree):
            documentable = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
            if isinstance(node, documentable) and ast.get_docstring(node) is not None:
                del node.body[0]
        return ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError):
        return source
