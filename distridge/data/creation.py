"""New stores. What one replaces stays until it is whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zarr.storage import StorePath

from distridge.data.chunk_file import write_group
from distridge.data.drafts import draft_of, is_draft, remove_drafts
from distridge.data.lease import check_no_driver
from distridge.data.location import ATTRIBUTE, FORMAT_VERSIONS, Location, describe, read_stamp
from distridge.data.objects import OUTAGE_SECONDS, Objects, StorageError
from distridge.data.remote import names_in
from distridge.errors import DistridgeError

METADATA = "zarr.json"


def check_replaceable(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether something is there. Raises unless it is a store of this kind and `overwrite` is set."""
    location.store(writable=True)  # Refuses a zip file.
    if location.is_vacant():
        return False
    if not overwrite:
        raise DistridgeError(f"{location} already exists. Choose another path, or ask to overwrite it.")
    if read_stamp(location.open_group().attrs, kind, location) is None:
        raise DistridgeError(f"{location} was not written by distridge, so it is kept. Choose another path.")
    check_no_driver(Objects.of(location.open_group("r+"), location))
    return True


@contextlib.contextmanager
def creating(location: Location, kind: str, description: Mapping[str, Any], overwrite: bool) -> Iterator[Objects]:
    """The objects of a new, stamped group. It takes the place of a store of the same kind only with `overwrite`."""
    replacing = check_replaceable(location, kind, overwrite)
    with (_folder if location.is_local else _prefix)(location, replacing) as objects:
        stamp = {"format": FORMAT_VERSIONS[kind], "kind": kind, "id": uuid.uuid4().hex, **description}
        write_group(objects, "", {ATTRIBUTE: stamp})
        yield objects


@contextlib.contextmanager
def _folder(location: Location, replacing: bool) -> Iterator[Objects]:
    """Written beside its place and renamed, so it appears whole or not at all."""
    staging, retired = draft_of(location.address), draft_of(location.address, "replaced")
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
    except OSError as error:
        raise DistridgeError(f"{location} could not be written: {describe(error)}") from error
    finally:
        if not os.path.exists(location.address):
            # Stopped between the two renames, or another writer has removed the draft.
            with contextlib.suppress(OSError):
                os.rename(retired, location.address)
        shutil.rmtree(staging, ignore_errors=True)
    remove_drafts(Path(location.address))


@contextlib.contextmanager
def _prefix(location: Location, replacing: bool) -> Iterator[Objects]:
    """An object store cannot rename, so a replacement is written beside its place and then copied."""
    location = replace(location, address=location.address.rstrip("/"))
    beside = replace(location, address=draft_of(location.address))
    target, draft = _objects(location), _objects(beside if replacing else location)
    if replacing:
        # Keys that may not delete are refused here, before they leave a draft that they cannot remove.
        replace(draft, name=str(location)).delete([METADATA])
    try:
        yield draft
    except BaseException:
        with contextlib.suppress(DistridgeError):
            replace(draft, patience=0.0).clear()
        raise
    if replacing:
        _copy_over(draft, target)
        draft.clear()
        _remove_remote_drafts(location)


def _copy_over(draft: Objects, target: Objects) -> None:
    """Cut short at any point, the target is still ours to overwrite, and opens only if it has all its arrays."""

    def content(key: str) -> list[bytes]:
        if (body := draft.get(key)) is None:
            raise DistridgeError(f"Another process has written {target.name} meanwhile. Write one at a time.")
        return [body]

    (arrays, chunks), root = _arrays_and_chunks(draft), content(METADATA)
    try:
        old_arrays, old_chunks = _arrays_and_chunks(target)
        for key in reversed(old_arrays):
            target.delete([key])
        # Before any chunk changes, as readers tell by it that the store is another.
        target.put(METADATA, *root)
        target.delete(old_chunks)
        target.put_many((key, content(key)) for key in chunks)
        for key in arrays:
            target.put(key, *content(key))
    except StorageError as error:
        raise DistridgeError(f"{error} The new store is whole at {draft.name}.") from error


def _arrays_and_chunks(objects: Objects) -> tuple[list[str], list[str]]:
    """The keys of the arrays' metadata, with that of x last, and all the others but the group's own."""
    keys = objects.keys("")
    arrays = [key for key in keys if key.endswith(f"/{METADATA}")]
    return arrays, sorted(set(keys) - {METADATA, *arrays})


def _remove_remote_drafts(location: Location) -> None:
    """Those that killed processes left. The store is written, so keys that may not list or delete them are no error."""
    parent, _, name = location.address.rpartition("/")
    if parent.endswith(":/"):
        # The store is a whole bucket.
        return
    with contextlib.suppress(Exception):
        for other in names_in(_objects(replace(location, address=parent)).remote):
            if is_draft(other, name):
                draft = replace(_objects(replace(location, address=f"{parent}/{other}")), patience=0.0)
                # First, so that a writer that is still alive notices before it touches the store.
                draft.delete([METADATA])
                draft.clear()


def _objects(location: Location) -> Objects:
    return Objects(str(location), None, StorePath(location.store(writable=True)), OUTAGE_SECONDS)
