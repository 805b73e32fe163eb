"""A chunk of plain numbers in a local file, and two ways to spare reading it while the file stays untouched.

Its *record* holds each column's moments and range, noted as the chunk was written. A chunk that one pass has verified
is *mapped* by the next, and not copied. Both hold only for the very file that they were made of: any write to it,
and any copy, has other times, and is then read and verified in full.
"""

import contextlib
import functools
import mmap
import os
from typing import Any

import numpy as np
import psutil

from distridge.data.chunk_file import ChunkedArray, checksum
from distridge.numerics.arrays import Array
from distridge.reductions.moments import Moments

# Smaller chunks are read as quickly as they are mapped, or looked up. With fewer rows a record would be large.
MIN_BYTES, MIN_RECORDED_ROWS = 2**20, 256
# Where another machine can replace a file, a map of it could end this process with SIGBUS.
LOCAL_FILE_SYSTEMS = {"apfs", "btrfs", "ext3", "ext4", "overlay", "tmpfs", "xfs", "zfs"}


def _signature(descriptor: int) -> bytes:
    """The file's size, its times, and the checksum that ends it."""
    status = os.fstat(descriptor)
    numbers = np.array([status.st_size, status.st_mtime_ns, status.st_ctime_ns], "<i8")
    return numbers.tobytes() + os.pread(descriptor, 4, max(0, status.st_size - 4))


def read_verified(path: str, size: int, has_checksum: bool, reader: str) -> Any:
    """The `size` bytes of a chunk, read-only. They are mapped if this `reader` has verified them before."""
    with open(path, "rb") as file:
        signature = _signature(file.fileno()) if size >= MIN_BYTES else None
        if signature and _verified(reader).get(path) == signature and _is_local(os.path.dirname(os.path.dirname(path))):
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            return mmap.mmap(file.fileno(), size, flags, mmap.PROT_READ)
        content = file.read(size)
        if len(content) < size or file.read(5) != (checksum(content) if has_checksum else b""):
            raise ValueError("the chunk's size or checksum is wrong")
    if signature:
        _verified(reader)[path] = signature
    return content


@functools.lru_cache(maxsize=16)
def _verified(reader: str) -> dict[str, bytes]:
    """Kept by the process, as each task on a worker gets its own copy of the reader."""
    return {}


@functools.lru_cache(maxsize=64)
def _is_local(folder: str) -> bool:
    folder = os.path.join(os.path.realpath(folder), "")
    mounts = [each for each in psutil.disk_partitions(True) if folder.startswith(os.path.join(each.mountpoint, ""))]
    return bool(mounts) and sorted(mounts, key=lambda each: len(each.mountpoint))[-1].fstype in LOCAL_FILE_SYSTEMS


def record_key(chunk: int) -> str:
    """Within the array's folder, where Zarr looks only for chunks."""
    return f"records/{chunk}"


def write_record(array: ChunkedArray, chunk: int, values: Array) -> None:
    """For the chunk that was just written with these rows (N, m), unless it is remote or small, or one is unusable."""
    if not array.objects.root or values.nbytes < MIN_BYTES or len(values) < MIN_RECORDED_ROWS:
        return
    with np.errstate(over="ignore", invalid="ignore"):
        # Not by BLAS, whose threads would go on spinning while the next rows are parsed or drawn.
        moments = Moments.of(np.asarray(values, float), None, functools.partial(np.einsum, "i,ij->j"))
    body = np.concatenate([values.shape, moments.mean, moments.scatter, moments.low, moments.high], dtype="<f8")
    if np.isfinite(body).all():
        with contextlib.suppress(OSError), open(f"{array.objects.root}/{array.key(chunk)}", "rb") as file:
            seal = checksum(body, _signature(file.fileno()))
            array.objects.put(f"{array.name}/{record_key(chunk)}", body.tobytes(), seal, durable=False)


def recorded_moments(path: str, record_path: str, shape: tuple[int, ...]) -> Moments | None:
    """Of the rows, of this `shape`, in the chunk at `path`. None if the record is absent, damaged or stale."""
    with contextlib.suppress(OSError), open(record_path, "rb", 0) as record, open(path, "rb", 0) as file:
        content = record.read(32 * shape[1] + 21)
        if content[-4:] == checksum(content[:-4], _signature(file.fileno())):
            body = np.frombuffer(content[:-4], "<f8")
            if tuple(body[:2]) == shape:
                return Moments(float(shape[0]), *body[2:].reshape(4, -1))
    return None


def read_rows(path: str, rows: list[int], columns: int) -> Array:
    """A few rows of a float64 chunk, unverified."""
    with open(path, "rb", buffering=0) as file:
        content = b"".join(os.pread(file.fileno(), 8 * columns, 8 * columns * row) for row in rows)
    return np.frombuffer(content, "<f8").reshape(len(rows), columns)
