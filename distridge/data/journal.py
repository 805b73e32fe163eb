"""The journal: small objects that workers add as runs end, and that nobody ever changes.

An object's key is campaign/journal/EPOCH-TASK/NAME. The epoch changes with the simulator, so that what a
worker of an earlier campaign saves late is never taken for a result of this one.
"""

import json
import math
import time
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from distridge.data.chunk_file import checksum, verified
from distridge.data.objects import Objects
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, OutputSpace

FOLDER = "campaign/journal"
# The most simulator time that a power cut can cost a worker. A killed process costs none.
UNFLUSHED_SECONDS = 0.25
# A result that cannot be saved is held for as long as it took to compute, within these limits.
MIN_PATIENCE_SECONDS, MAX_PATIENCE_SECONDS = 0.5, 900.0
MAX_LISTINGS = 5
ARRAYS = {"rows": "<i8", "seconds": "<f8", "values": "<f8", "grad": "<f8", "at": "<f8"}


@dataclass(frozen=True, slots=True)
class Record:
    """What became of n rows.

    A result has `values` (n, k) and perhaps `grad` (n, k, m), in the k columns of its `layout`. A point of a difference
    stencil has the `values` found with input `column` moved to `at` (n,); column −1 is the row itself. A failure has
    `reason` and `log`, and the `column` of a step if only that failed.
    """

    kind: Literal["result", "point", "failure"]
    rows: Array
    seconds: Array
    outputs: tuple[str, ...] = ()
    values: Any = None
    grad: Any = None
    column: int = -1
    at: Any = None
    reason: str = ""
    log: str = ""
    time: float = field(default_factory=time.time)
    details: Mapping[str, Output] = field(default_factory=dict)

    @property
    def layout(self) -> OutputSpace:
        return OutputSpace(self.outputs, self.details)

    def arrays(self) -> dict[str, Array]:
        return {name: array for name in ARRAYS if (array := getattr(self, name)) is not None}

    def __getitem__(self, index: Any) -> Self:
        selected: dict[str, Any] = {name: array[index] for name, array in self.arrays().items()}
        return replace(self, **selected)


def encode(records: Iterable[Record]) -> list[Any]:
    """The parts of an object: the header's length, a JSON header, each record's arrays, and a checksum."""
    headers, buffers = [], []
    for record in records:
        arrays = record.arrays()
        facts = {name: getattr(record, name) for name in Record.__slots__ if name not in (*ARRAYS, "details")}
        facts |= {"details": record.layout.stored_details()} if record.details else {}
        headers.append(facts | {"shapes": {name: array.shape for name, array in arrays.items()}})
        buffers += [np.ascontiguousarray(array, ARRAYS[name]).data.cast("B") for name, array in arrays.items()]
    header = json.dumps(headers).encode()
    header += b" " * (-len(header) % 8)
    parts = [len(header).to_bytes(8, "little"), header, *buffers]
    return [*parts, checksum(*parts)]


def decode(content: bytes) -> list[Record]:
    """The records of an object. A torn or damaged one has none, so its rows count as not run."""
    body = verified(content)
    if body is None:
        return []
    offset = 8 + int.from_bytes(body[:8], "little")
    records = []
    for facts in json.loads(bytes(body[8:offset])):
        for name, shape in facts.pop("shapes").items():
            facts[name] = np.frombuffer(body, ARRAYS[name], math.prod(shape), offset).reshape(shape)
            offset += facts[name].nbytes
        layout = OutputSpace.from_stored(facts["outputs"], facts.get("details"))
        records.append(Record(**facts | {"outputs": layout.names, "details": layout.details}))
    return records


def task_folder(epoch: str, task: str) -> str:
    return f"{FOLDER}/{epoch}-{task}"


def read_journal(objects: Objects, folder: str = FOLDER, skip: Collection[str] = ()) -> dict[str, list[Record]]:
    """The records under a folder by key, except those in the folders `skip`."""
    found: dict[str, list[Record]] = {}
    for _ in range(MAX_LISTINGS):
        keys = [key for key in objects.keys(folder) if key not in found and key.rpartition("/")[0] not in skip]
        contents = objects.get_many(keys)
        found |= {key: decode(content) for key, content in zip(keys, contents, strict=True) if content is not None}
        # An object that has gone was merged into a newer one, or into the arrays.
        if None not in contents:
            break
    return found


def write_records(objects: Objects, folder: str, records: Iterable[Record], *, durable: bool = True) -> str:
    key = f"{folder}/{uuid.uuid4().hex[:16]}"
    objects.put(key, *encode(records), durable=durable)
    return key


class Recorder:
    """Saves each record at once. Those of quick runs are then merged, so that they share one flush to disk."""

    def __init__(self, objects: Objects, folder: str) -> None:
        self._objects = objects
        self._folder = folder
        self._unflushed: dict[str, Record] = {}
        self._seconds = 0.0

    def save(self, record: Record, *, last: bool = False) -> None:
        """`last` says that a flush would follow anyway."""
        self._seconds += float(record.seconds.sum())
        if last or self._seconds >= UNFLUSHED_SECONDS or not self._objects.root:
            self.flush(record)
        else:
            self._unflushed[write_records(self._patient(), self._folder, [record], durable=False)] = record

    def flush(self, *fresh: Record) -> None:
        if fresh or self._unflushed:
            write_records(self._patient(), self._folder, [*self._unflushed.values(), *fresh])
        if self._unflushed:
            self._objects.delete(list(self._unflushed))
        self._unflushed, self._seconds = {}, 0.0

    def _patient(self) -> Objects:
        worth = min(max(self._seconds, MIN_PATIENCE_SECONDS), MAX_PATIENCE_SECONDS)
        return replace(self._objects, patience=max(self._objects.patience, worth))
