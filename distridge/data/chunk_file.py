"""The Zarr arrays that distridge writes, a chunk at a time. Zarr's own writes are not durable, and copy each chunk."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import google_crc32c
import numpy as np

from distridge.data.objects import Objects
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array

CODECS = ["bytes", "crc32c"]


def checksum(*parts: Any) -> bytes:
    value = 0
    for part in parts:
        # Only for bytes is the GIL released.
        value = google_crc32c.extend(value, part if isinstance(part, bytes) else np.frombuffer(part, np.uint8))
    return value.to_bytes(4, "little")


def verified(content: bytes | None) -> memoryview | None:
    """What precedes the checksum at the end of `content`, if that is right."""
    if content is None or len(content) <= 4:
        return None
    body = memoryview(content)[:-4]
    return body if checksum(body) == content[-4:] else None


def read_document(objects: Objects, key: str) -> dict[str, Any] | None:
    content = objects.get(key)
    try:
        return None if content is None else dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise DistridgeError(f"{key} in {objects.name} is damaged. Restore it from a copy.") from error


def write_document(objects: Objects, key: str, document: dict[str, Any]) -> None:
    objects.put(key, json.dumps(document, indent=2).encode())


def write_group(objects: Objects, prefix: str, attributes: dict[str, Any]) -> None:
    write_document(objects, f"{prefix}zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes})


@dataclass(frozen=True)
class ChunkedArray:
    """A float64 Zarr array whose chunks hold whole rows, uncompressed and with a checksum.

    Compression gains nothing on such data and slows reading. Every chunk is written, so an absent one means damage.
    """

    objects: Objects
    name: str
    metadata: dict[str, Any]

    @classmethod
    def new(
        cls, objects: Objects, name: str, shape: tuple[int, ...], height: int, separator: str = "/", **fields: Any
    ) -> Self:
        """An array that readers see after `publish`. `fields` go into its metadata."""
        chunk_shape = [max(1, size) for size in (height, *shape[1:])]
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(shape),
            "data_type": "float64",
            "fill_value": "NaN",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": separator}},
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        }
        return cls(objects, name, metadata | fields)

    @classmethod
    def open(cls, objects: Objects, name: str) -> Self | None:
        metadata = read_document(objects, f"{name}/zarr.json")
        return None if metadata is None else cls(objects, name, metadata)

    @property
    def is_plain(self) -> bool:
        """Whether it really has that layout."""
        codecs = [codec["name"] for codec in self.metadata["codecs"]]
        return codecs == CODECS and self.metadata["data_type"] == "float64" and self.chunk_shape[1:] == self.shape[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metadata["shape"])

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return tuple(self.metadata["chunk_grid"]["configuration"]["chunk_shape"])

    @property
    def height(self) -> int:
        return self.chunk_shape[0]

    @property
    def chunks(self) -> range:
        return range(-(-self.shape[0] // self.height))

    def key(self, chunk: int) -> str:
        separator = self.metadata["chunk_key_encoding"].get("configuration", {}).get("separator", "/")
        return f"{self.name}/" + separator.join(["c", str(chunk), *"0" * (len(self.shape) - 1)])

    def blank(self) -> Array:
        return np.full(self.chunk_shape, np.nan)

    def read(self, chunk: int) -> Array | None:
        """A read-only chunk at its full height, or None if it is absent or damaged."""
        body = verified(self.objects.get(self.key(chunk)))
        if body is None or len(body) != 8 * np.prod(self.chunk_shape):
            return None
        return np.frombuffer(body, "<f8").reshape(self.chunk_shape)

    def require(self, chunk: int) -> Array:
        values = self.read(chunk)
        if values is None:
            raise DistridgeError(
                f"Chunk {self.key(chunk)} (from row {chunk * self.height}) of {self.objects.name} is missing or "
                "damaged. Restore it from a copy."
            )
        return values

    def encoded(self, chunk: int, values: Array) -> tuple[str, tuple[Any, bytes]]:
        """The key and the parts of a chunk that begins with these rows."""
        if len(values) < self.height:
            values = np.concatenate([values, self.blank()[len(values) :]])
        body = np.ascontiguousarray(values, "<f8").data.cast("B")
        return self.key(chunk), (body, checksum(body))

    def write(self, chunks: Iterable[tuple[int, Array]]) -> None:
        self.objects.put_many(self.encoded(chunk, values) for chunk, values in chunks)

    def resized(self, rows: int, **attributes: Any) -> Self:
        """This array with another length, which readers see after `publish`."""
        changes = {"shape": [rows, *self.shape[1:]], "attributes": self.metadata.get("attributes", {}) | attributes}
        return replace(self, metadata=self.metadata | changes)

    def publish(self) -> None:
        write_document(self.objects, f"{self.name}/zarr.json", self.metadata)
