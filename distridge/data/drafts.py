"""The names of what is written beside its place until it is whole, and the removal of those that a kill left."""

import contextlib
import os
import re
import shutil
import uuid
from pathlib import Path


def draft_of(address: object, state: str = "partial") -> str:
    return f"{address}.{state}-{uuid.uuid4().hex}"


def is_draft(name: str, of: str) -> bool:
    """The tag is too long for any name that a user chose."""
    return bool(re.fullmatch(rf"{re.escape(of)}\.(partial|replaced)-[0-9a-f]{{32}}", name))


def remove_drafts(target: Path) -> None:
    """Call this once `target` is written, which supersedes them. One that is still being written fails to land."""
    with contextlib.suppress(OSError):
        for name in os.listdir(target.parent):
            if is_draft(name, target.name):
                with contextlib.suppress(OSError):
                    # Renamed first, or its writer could put it in place with half its files gone.
                    doomed = (target.parent / name).rename(draft_of(target))
                    if doomed.is_dir():
                        shutil.rmtree(doomed, ignore_errors=True)
                    else:
                        doomed.unlink()
