"""The child process that runs a simulator. It is started as a script, with a socket, a lifeline and a trace.

Only the standard library is imported before the fork, while the process has one thread and is small.
"""

import contextlib
import faulthandler
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from typing import Any

GRACE_SECONDS = 1.0


def end_processes(leader: int) -> None:
    """End a session's processes and their descendants, except this one: politely at first, as mpirun needs."""
    import psutil

    def attempt(action: Any, *args: Any) -> Any:
        with contextlib.suppress(OSError, psutil.Error):
            return action(*args)

    targets: set[psutil.Process] = set()
    for number in (signal.SIGTERM, signal.SIGKILL):
        session = [pid for pid in psutil.pids() if pid != os.getpid() and attempt(os.getsid, pid) == leader]
        members = [process for pid in session if (process := attempt(psutil.Process, pid))]
        for process in members:
            targets.add(process)
            if attempt(process.ppid) not in session:
                targets.update(attempt(process.children, True) or ())
        living = [process for process in targets if process.pid != os.getpid()]
        for process in living:
            attempt(process.send_signal, number)
        deadline = time.monotonic() + GRACE_SECONDS
        while living := [p for p in living if attempt(p.status) not in (None, psutil.STATUS_ZOMBIE)]:
            if time.monotonic() > deadline:
                break
            time.sleep(0.002)


def watch(lifeline: int, trace: str) -> None:
    """End the session once the worker is gone. As a process, it works while a simulator hangs inside C code."""
    try:
        os.read(lifeline, 1)
        end_processes(os.getsid(0))
        os.unlink(trace)
    finally:
        os.killpg(0, signal.SIGKILL)


def serve(channel: socket.socket) -> None:
    reader, writer = channel.makefile("rb"), channel.makefile("wb")

    def send(message: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        pickle.dump(message, writer, protocol=5)
        writer.flush()

    sys.path[:] = pickle.load(reader)
    try:
        from distridge.simulators.noise import reseed_global_generators
        from distridge.simulators.results import call

        simulator = pickle.load(reader).load()
        reseed_global_generators()
    except BaseException:
        send(traceback.format_exc())
        return
    send(None)
    me = os.getpid()
    while reader.peek(1):
        outcome = call(simulator, *pickle.load(reader))
        # A simulator's own fork that ends with sys.exit arrives here too.
        if os.getpid() != me:
            os._exit(0)
        send(outcome)


def main() -> None:
    descriptor, lifeline, trace = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    del sys.argv[1:]
    # Forked twice, so that a simulator that waits for all its children does not wait for the watcher.
    if (middle := os.fork()) == 0:
        if os.fork() == 0:
            os.close(descriptor)
            watch(lifeline, trace)
        os._exit(0)
    os.waitpid(middle, 0)
    os.close(lifeline)
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    serve(socket.socket(fileno=descriptor))


if __name__ == "__main__":
    main()
