"""A place in a Zarr store as plain values. Zarr's own objects do not unpickle under another version of Zarr."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Self

from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from distridge.data.remote import together


@dataclass(frozen=True)
class Address:
    """`root` is an absolute local path, or a path in the fsspec file system `files`, which may hold keys."""

    kind: Literal["folder", "zip", "fsspec"]
    root: str
    path: str
    read_only: bool
    files: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, place: StorePath, *, read_only: bool = False) -> Self | None:
        """None for a store that another process cannot open."""
        store = place.store
        read_only |= store.read_only
        if type(store) is LocalStore:
            return cls("folder", str(store.root.resolve()), place.path, read_only)
        if type(store) is FsspecStore:
            return cls("fsspec", store.path, place.path, read_only, store.fs)
        # A zip file has no index until its writer closes it.
        if type(store) is ZipStore and store.read_only and store.path:
            return cls("zip", str(store.path.resolve()), place.path, True)
        return None

    def open(self) -> StorePath:
        if self.kind == "folder":
            return StorePath(LocalStore(self.root, read_only=self.read_only), self.path)
        if self.kind == "zip":
            return StorePath(together(partial(ZipStore.open, mode="r"), [self.root])[0], self.path)
        return StorePath(FsspecStore(self.files, path=self.root, read_only=self.read_only), self.path)
