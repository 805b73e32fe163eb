"""New stores. What one replaces stays until it is whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from zarr.storage import StorePath

from distridge.data.chunk_file import write_group
from distridge.data.location import ATTRIBUTE, FORMAT_VERSIONS, Location, describe, read_stamp
from distridge.data.objects import OUTAGE_SECONDS, Objects
from distridge.errors import DistridgeError


def check_replaceable(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether something is there. Raises unless it is a store of this kind and `overwrite` is set."""
    if location.is_vacant():
        return False
    if not overwrite:
        raise DistridgeError(f"{location} already exists. Choose another path, or ask to overwrite it.")
    if read_stamp(location.open_group().attrs, kind, location) is None:
        raise DistridgeError(f"{location} was not written by distridge, so it is kept. Choose another path.")
    return True


@contextlib.contextmanager
def creating(location: Location, kind: str, description: Mapping[str, Any], overwrite: bool) -> Iterator[Objects]:
    """The objects of a new, stamped group. It takes the place of a store of the same kind only with `overwrite`."""
    location.store(writable=True)  # Refuses a zip file.
    replacing = check_replaceable(location, kind, overwrite)
    identity = uuid.uuid4().hex
    with (_folder if location.is_local else _prefix)(location, identity[:8], replacing) as objects:
        stamp = {"format": FORMAT_VERSIONS[kind], "kind": kind, "id": identity, **description}
        write_group(objects, "", {ATTRIBUTE: stamp})
        yield objects


@contextlib.contextmanager
def _folder(location: Location, tag: str, replacing: bool) -> Iterator[Objects]:
    """Written beside its place and renamed, so it appears whole or not at all."""
    staging, retired = f"{location.address}.partial-{tag}", f"{location.address}.replaced-{tag}"
    objects = Objects(str(location), staging, is_draft=True)
    try:
        os.makedirs(staging)
        yield objects
        if replacing:
            # Or a power cut could leave neither store.
            objects.flush(contents=True)
            os.rename(location.address, retired)
        # Fails if another process has filled the place meanwhile.
        os.rename(staging, location.address)
        if replacing:
            objects.flush(contents=False)
            shutil.rmtree(retired, ignore_errors=True)
    except OSError as error:
        raise DistridgeError(f"{location} could not be written: {describe(error)}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def _prefix(location: Location, tag: str, replacing: bool) -> Iterator[Objects]:
    """An object store cannot rename, so a replacement is written beside its place and then copied."""
    store = StorePath(location.store(writable=True))
    target = draft = Objects(str(location), None, store, OUTAGE_SECONDS)
    if replacing:
        beside = replace(location, address=f"{location.address.rstrip('/')}.partial-{tag}")
        draft = replace(target, remote=StorePath(beside.store(writable=True)))
    try:
        yield draft
    except BaseException:
        with contextlib.suppress(DistridgeError):
            replace(draft, patience=0.0).clear()
        raise
    if replacing:
        try:
            target.clear()
            target.put_many((key, [draft.get(key)]) for key in draft.keys(""))
        except DistridgeError as error:
            raise DistridgeError(f"{error} The new store is whole at {beside}.") from error
        draft.clear()
