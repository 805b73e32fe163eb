"""An audit hook that reports the files that a Python process touches.

Every Python that a simulator starts imports this as it begins, whatever its version, and may not have distridge.
So it uses only the standard library, and syntax that Python 2 can read: that is why it has no annotations.
"""
# mypy: allow-untyped-defs

import os
import sys

VARIABLE = "DISTRIDGE_TRACE"
# A file is read, open to reading and writing, written, or named in a command.
READ, UPDATED, WRITTEN, NAMED = "r", "u", "w", "n"
LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def stamp(path):
    """When a file last changed, by a time that no program can set. 0 if it is absent."""
    try:
        return os.stat(path).st_ctime_ns
    except (OSError, ValueError):
        return 0


def paths_in(word):
    """What may be a path in a word of a command, such as `--mesh=wing.su2` or a line for the shell."""
    import re

    quoted = [match[1] for match in re.findall(r"""(['"])(.*?)\1""", word)]
    return {word, word.partition("=")[2]}.union(quoted, re.split(r"""[\s'"`;|&<>()=,:@]+""", word)) - {""}


def _opened(path, mode, flags):
    from importlib.util import source_from_cache

    # Tracebacks and warnings read source through tokenize, only to show it.
    caller = sys._getframe(1).f_back
    if isinstance(path, int) or (caller and caller.f_globals.get("__name__") == "tokenize"):
        return []
    path = os.fsdecode(path)
    kind = WRITTEN if flags & (os.O_WRONLY | os.O_TRUNC) else UPDATED if flags & os.O_RDWR else READ
    # An import opens no source if it finds the bytecode.
    if kind == READ and path.endswith("." + str(sys.implementation.cache_tag) + ".pyc"):
        path = source_from_cache(path)
    return [(kind, path)]


def _started(program, words, folder=None, environment=None):
    from shutil import which

    words = [os.fsdecode(word) for word in ([words] if isinstance(words, (str, bytes)) else words)]
    program, folder = os.fsdecode(program), os.fsdecode(folder or "")
    search_path = os.pathsep.join(os.get_exec_path(environment))
    found = which(os.path.join(folder, program) if "/" in program else program, path=search_path)
    named = [(NAMED, os.path.join(folder, path)) for word in words for path in paths_in(word)]
    return named + [(READ, found)] * bool(found)


EVENTS = {
    "open": _opened,
    "import": lambda name, extension, *_: [(READ, extension)] if extension else [],
    "ctypes.dlopen": lambda name: [(READ, name)],
    "sqlite3.connect": lambda database: [(UPDATED, database)],
    "os.rename": lambda source, target, *_: [(WRITTEN, target)],
    "os.system": lambda command: _started("sh", command),
    "subprocess.Popen": _started,
}


def install(report):
    """Call `report` with each event as bytes: its kind, the file's stamp and its path, each ended by a zero."""
    __import__("importlib.util")

    def hook(event, args):
        if event not in EVENTS:
            return
        try:
            for kind, given in EVENTS[event](*args):
                path = os.path.abspath(os.fsdecode(given))
                if not (path.startswith(LIBRARY) or "/site-packages/" in path or "\0" in path):
                    report(path, os.fsencode("\0".join([kind, str(stamp(path)), path, ""])))
        except Exception:
            # An error here would become that of the simulator's own call.
            pass

    sys.addaudithook(hook)


def _append(path, event, trace=os.environ.get(VARIABLE, "")):  # noqa: B008
    if path != trace:
        descriptor = os.open(trace, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, event)
        finally:
            os.close(descriptor)


if __name__ == "sitecustomize":
    # The site's own module of this name still runs.
    _here, _this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if folder != _here]
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = _this
    finally:
        if hasattr(sys, "addaudithook"):
            install(_append)
