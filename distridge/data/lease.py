"""One driver at a time changes a store's arrays and metadata.

A driver leaves a claim and a heartbeat in the store, which works where file locks do not: on object stores and
many cluster file systems. A claim whose owner is dead or silent is removed. Its owner, should it wake, finds the
claim gone before its next write, and the partial file of a write that it had begun is gone too.
"""

import contextlib
import json
import logging
import os
import random
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from distridge.data.objects import SCRATCH, Objects
from distridge.errors import DistridgeError

logger = logging.getLogger("distridge")

FOLDER = "campaign/drivers"
BEAT_SECONDS = 1.0
SILENCE_SECONDS = 12.0
TRIES = 4


@contextlib.contextmanager
def sole_writer(objects: Objects) -> Iterator[Objects]:
    """`objects`, refusing every change once another driver has taken over."""
    claim = _claim(objects)
    hasty = replace(objects, patience=0.0)
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            with contextlib.suppress(DistridgeError):
                hasty.put(f"{claim}.beat", uuid.uuid4().bytes, durable=False)

    def guard() -> None:
        if objects.get(claim) is None:
            raise DistridgeError(
                f"Another process has taken over {objects.name}, or the store was removed, so this one has stopped. "
                "See where the campaign stands with status."
            )

    heart = threading.Thread(target=beat, name="distridge-heartbeat", daemon=True)
    heart.start()
    try:
        objects.delete(objects.keys(SCRATCH))
        yield replace(objects, guard=guard)
    finally:
        ended.set()
        heart.join()
        with contextlib.suppress(DistridgeError):
            hasty.delete([claim, f"{claim}.beat"])


def _claim(objects: Objects) -> str:
    me = {"host": socket.gethostname(), "pid": os.getpid(), "processes": _process_table()}
    for _ in range(TRIES):
        check_no_driver(objects)
        claim = f"{FOLDER}/{uuid.uuid4().hex}"
        replace(objects, patience=max(objects.patience, 0.5)).put(claim, json.dumps(me).encode(), durable=False)
        # Of two that claim at once, at least one sees the other.
        if all(key == claim or key.endswith(".beat") for key in objects.keys(FOLDER)):
            return claim
        objects.delete([claim])
        time.sleep(random.SystemRandom().uniform(0, 0.3))
    raise DistridgeError(f"Other processes are starting campaigns on {objects.name}. Run one at a time.")


def check_no_driver(objects: Objects) -> None:
    """Raise if a driver is at work on the store. The claims of dead or silent ones are removed."""
    for claim in {key.removesuffix(".beat") for key in objects.keys(FOLDER)}:
        keys = [claim, f"{claim}.beat"]
        first, since, told = objects.get(keys[1]), time.monotonic(), False
        while time.monotonic() - since < SILENCE_SECONDS:
            content, beat = objects.get_many(keys)
            owner = _living_owner(content)
            if owner is None:
                break
            if beat not in (first, None):
                raise DistridgeError(
                    f"A campaign is running on {objects.name} (process {owner['pid']} on {owner['host']}). "
                    "Wait for it or stop it. status and fit work meanwhile."
                )
            if not told and time.monotonic() - since > 3 * BEAT_SECONDS:
                logger.warning("Process %(pid)s on %(host)s held this store and is silent. Taking over shortly.", owner)
                told = True
            time.sleep(0.1)
        objects.delete(keys)


def _living_owner(content: bytes | None) -> dict[str, Any] | None:
    """A claim's owner, unless it is known to have ended."""
    try:
        owner = json.loads(content or b"")
        is_visible = (table := _process_table()) and owner.get("processes") == table
        if is_visible and psutil.Process(owner["pid"]).status() == psutil.STATUS_ZOMBIE:
            return None
    except (ValueError, psutil.NoSuchProcess):
        return None
    except psutil.AccessDenied:
        pass
    return dict(owner)


def _process_table() -> str | None:
    """A name for the processes that this one sees by number. A host's name is none: containers can share it."""
    if sys.platform != "linux":
        return f"{socket.gethostname()} {psutil.boot_time()}"
    with contextlib.suppress(OSError):
        # /proc may be that of another namespace, and may hide the processes of other users.
        if os.readlink("/proc/self") == str(os.getpid()):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    return None
