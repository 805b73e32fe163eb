"""The results that a rerun has replaced. Each set is a run store of its own, inside the campaign's."""

import time
import uuid

from distridge.data import goal_store, journal, observed
from distridge.data.chunk_file import write_document, write_group
from distridge.data.ledger import Ledger
from distridge.data.location import ATTRIBUTE
from distridge.data.objects import Objects

FOLDER = "campaign/replaced"


def keep(ledger: Ledger) -> str:
    """Copy a store whose results are all in its arrays, and give the copy's folder."""
    objects, epoch = ledger.objects, ledger.state.epoch
    # A copy that was cut short is written over.
    begun = [key.split("/")[2] for key in objects.keys(FOLDER) if key.split("/")[2].endswith(f"-{epoch}")]
    folder = f"{FOLDER}/" + (begun[0] if begun else time.strftime(f"%Y%m%dT%H%M%SZ-{epoch}", time.gmtime()))
    parts = *ledger.arrays, goal_store.FOLDER, f"{observed.FOLDER}/{epoch}", journal.task_folder(epoch, "kept")
    keys = [key for part in parts for key in objects.keys(part)]
    objects.put_many((f"{folder}/{key}", [content]) for key in keys if (content := objects.get(key)) is not None)
    for group in (FOLDER, f"{folder}/campaign"):
        write_group(objects, f"{group}/", {})
    root = ledger.restamped(successor=None, rerunning=False)
    root["attributes"][ATTRIBUTE]["id"] = uuid.uuid4().hex
    write_document(objects, f"{folder}/zarr.json", root)
    return folder


def kept(objects: Objects) -> list[str]:
    """The folders of the whole copies, the oldest first."""
    roots = [key for key in objects.keys(FOLDER) if key.count("/") == 3 and key.endswith("/zarr.json")]
    return [key.removesuffix("/zarr.json") for key in roots]


def advice(objects: Objects, folder: str) -> str:
    return (
        f"The results that a rerun replaced are kept as the store {objects.name.rstrip('/')}/{folder}. "
        "open_zarr and fit read it there, and a copy of it resumes the old campaign."
    )
