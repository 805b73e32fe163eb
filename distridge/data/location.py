"""Paths and URLs as Zarr groups, opened with explicit modes, and the format stamp on those written here."""

import os
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from distridge.data.objects import despite_stale_handles
from distridge.data.remote import keys_under
from distridge.errors import DistridgeError, import_extra

ATTRIBUTE = "distridge"
FORMAT_VERSIONS = {"runs": 3, "model": 3}
S3_SCHEMES = ("s3://", "s3a://")
# A password can hold slashes, but digits and a slash after the colon are a port.
USER = r"(?:[^/\s]*@|[^/:\s]*:(?!\d*/)[^@\s]*@)"


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. Printing it never shows credentials."""

    address: str = field(repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, path: Any, storage_options: Mapping[str, Any] | None = None) -> Self:
        if isinstance(path, cls):
            return path
        if not isinstance(path, str | os.PathLike):
            raise DistridgeError(f"Expected a path or a URL, got a {type(path).__name__}.")
        address = os.fspath(path).removeprefix("file://")
        if "://" not in address:
            # A relative path would name another place on a worker.
            address = str(Path(address).expanduser().resolve())
        if address.startswith(S3_SCHEMES) and re.search(f"://{USER}", address):
            raise DistridgeError(
                f"The address of {without_credentials(address)} holds keys, which S3 does not take there. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass storage_options."
            )
        return cls(address, dict(storage_options or {}))

    def __str__(self) -> str:
        return without_credentials(self.address)

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    def store(self, *, writable: bool = False) -> Store:
        if self.is_local and self.address.endswith(".zip"):
            if writable:
                raise DistridgeError(f"Zip files are read-only here, so {self} cannot be written. Use a folder.")
            return ZipStore(self.address, mode="r")
        if self.is_local:
            return LocalStore(self.address, read_only=not writable)
        # A cached listing hides what other writers add.
        options = {"use_listings_cache": False, **self.storage_options}
        if self.address.startswith(S3_SCHEMES):
            import_extra("s3fs", "s3")
            from distridge.data.s3 import S3Files

            # With more, s3fs asks for each object's size before it reads it. Zarr reads many objects at once anyway.
            files = S3Files(asynchronous=True, **{"max_concurrency": 1, **options})
            return FsspecStore(files, path=self.address.partition("://")[2].rstrip("/"), read_only=not writable)
        try:
            return FsspecStore.from_url(self.address, storage_options=options, read_only=not writable)
        except (ImportError, ValueError) as error:
            raise DistridgeError(f"{self} cannot be opened: {describe(error)}") from error

    def open_group(self, mode: Literal["r", "r+"] = "r") -> zarr.Group:
        """The group that is there already. Consolidated metadata is ignored, as it can be stale."""
        try:
            store = self.store(writable=mode == "r+")
            return despite_stale_handles(lambda: zarr.open_group(store, mode=mode, use_consolidated=False))
        except DistridgeError:
            raise
        except FileNotFoundError as error:
            if self.is_local and not os.path.exists(self.address):
                raise DistridgeError(f"{self} does not exist. Check the path.") from error
            raise DistridgeError(f"There is no Zarr group at {self}. Check the path.") from error
        except Exception as error:
            raise DistridgeError(f"{self} cannot be opened as a Zarr group: {describe(error)}") from error

    def is_vacant(self) -> bool:
        if self.is_local:
            path = Path(self.address)
            return not path.exists() or (path.is_dir() and not any(path.iterdir()))
        store = self.store()
        try:
            return not keys_under(StorePath(store), "")
        except Exception as error:
            raise DistridgeError(f"{self} cannot be reached: {describe(error)}") from error


def array_in(group: zarr.Group, name: str, store: object) -> zarr.Array | None:
    """Found by its name, as a web server may list no folders."""
    try:
        member = despite_stale_handles(lambda: group.get(name))
    except Exception as error:
        if "rectilinear" in str(error).lower():
            raise uneven_chunks(f"{name} in {store}") from error
        raise DistridgeError(
            f"The metadata of {name} in {store} cannot be read ({describe(error)}). If it is damaged, restore it "
            "from a copy. If a newer Zarr wrote it, upgrade Zarr."
        ) from error
    return member if isinstance(member, zarr.Array) else None


def uneven_chunks(name: str) -> DistridgeError:
    return DistridgeError(
        f"{name} has rectilinear chunks, and distridge reads only chunks of one size. Write it again with such "
        "chunks, or open it with xarray or Dask and pass that."
    )


def without_credentials(text: str) -> str:
    """`text` with the user, password and query of each URL in it left out."""
    return re.sub(rf"(://){USER}?([^?\s]*)(?:\?\S*)?", r"\1\2", text)


def describe(error: BaseException) -> str:
    return without_credentials(f"{type(error).__name__}: {error}")


def origin(identity: str) -> str:
    """The half of a store's id that lasts as long as the store. The other changes when its results are replaced."""
    return identity[:16]


def renewed(identity: str) -> str:
    return origin(identity) + uuid.uuid4().hex[16:]


def read_stamp(attributes: Mapping[str, Any], kind: str, name: object) -> dict[str, Any] | None:
    """What distridge wrote in a group's attributes, or None for anyone else's group."""
    stamp = attributes.get(ATTRIBUTE)
    if stamp is None:
        return None
    if not isinstance(stamp, dict) or not isinstance(stamp.get("format"), int):
        raise DistridgeError(f"The {ATTRIBUTE!r} attribute of {name} is damaged. Restore it from a copy.")
    if stamp["format"] > (newest := FORMAT_VERSIONS.get(stamp.get("kind", ""), 1)):
        raise DistridgeError(
            f"{name} has format version {stamp['format']}, and this distridge reads up to {newest}. Upgrade distridge."
        )
    if stamp.get("kind") != kind:
        raise DistridgeError(
            f"{name} is a store of kind {stamp.get('kind')!r}, not {kind!r}. "
            "Open runs with open_zarr and models with load."
        )
    return stamp
