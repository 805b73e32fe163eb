"""Which files and modules are the user's own, and which came with Python or the system."""

import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType


def _prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


INSTALLED = _prefixes(
    [
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
)
SYSTEM = (
    *_prefixes(["/proc", "/sys", "/etc", "/run/secrets", "/run/user", "/var/cache", "/System"]),
    *_prefixes(
        os.path.join(prefix, folder)
        for prefix in ("/", "/usr", sys.prefix, sys.base_prefix)
        for folder in ("bin", "sbin", "lib", "lib64", "share", "ssl")
    ),
    # Settings, caches and keys.
    *(os.path.realpath(os.path.expanduser(f"~/.{name}")) for name in ("aws", "cache", "config", "netrc", "ssh")),
)


@functools.lru_cache(2**12)
def is_installed(file: str) -> bool:
    return os.path.realpath(file).startswith(INSTALLED)


@functools.lru_cache(2**12)
def is_own_file(file: str) -> bool:
    return not (os.path.realpath(file).startswith(INSTALLED + SYSTEM) or "/__pycache__/" in file)


def own_place(module: ModuleType) -> str | None:
    """The source of a module of the user's, or the folder of such a package without `__init__.py`."""
    namespace = getattr(module, "__dict__", {})
    if file := namespace.get("__file__"):
        return file if file.endswith(".py") and not is_installed(file) else None
    folders = list(namespace.get("__path__", ()))
    return folders[0] if folders and not any(map(is_installed, folders)) else None
