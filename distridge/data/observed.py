"""What the runs of a campaign have shown about its simulator. Workers add to it, and the driver merges it."""

import contextlib
import json
import uuid
from dataclasses import asdict, dataclass, field
from typing import Self

from distridge.data.journal import MAX_LISTINGS
from distridge.data.objects import Objects

FOLDER = "campaign/observed"
# In place of a digest: the simulator writes this file itself, or runs have read it with different contents.
OUTPUT, CONFLICT = "output", "conflict"


@dataclass
class Observed:
    """`files` has the digest of each file by its path, and `homes` the folders that such paths move with.

    `resolution` has the rounding step of each output, as a share of its deviation.
    """

    files: dict[str, str] = field(default_factory=dict)
    homes: list[str] = field(default_factory=list)
    resolution: dict[str, float] = field(default_factory=dict)
    keys: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, objects: Objects, epoch: str) -> Self:
        observed = cls()
        observed.refresh(objects, epoch)
        return observed

    def refresh(self, objects: Objects, epoch: str) -> None:
        """Take in the objects that were added since."""
        for _ in range(MAX_LISTINGS):
            keys = [key for key in objects.keys(f"{FOLDER}/{epoch}") if key not in self.keys]
            contents = objects.get_many(keys)
            for key, content in zip(keys, contents, strict=True):
                # Only notes of outputs are written without a flush, so only they can be torn.
                with contextlib.suppress(ValueError):
                    self._merge(Observed(**json.loads(content or b"")))
                self.keys.add(key)
            if None not in contents:
                break

    def add(self, objects: Objects, epoch: str, *, durable: bool = True) -> str:
        key = f"{FOLDER}/{epoch}/{uuid.uuid4().hex[:16]}"
        content = {name: value for name, value in asdict(self).items() if name != "keys"}
        objects.put(key, json.dumps(content).encode(), durable=durable)
        return key

    def replace(self, objects: Objects, epoch: str) -> None:
        """Store this as one object, in place of those that it was read from."""
        key = self.add(objects, epoch)
        objects.delete(sorted(self.keys))
        self.keys = {key}

    def _merge(self, other: "Observed") -> None:
        for path, digest in other.files.items():
            both = {digest, self.files.get(path, digest)}
            self.files[path] = OUTPUT if OUTPUT in both else digest if len(both) == 1 else CONFLICT
        self.homes = other.homes or self.homes
        self.resolution |= other.resolution
