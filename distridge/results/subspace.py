"""The result of `active_subspace`."""

from typing import Any

from distridge.methods.subspace import Spectrum
from distridge.results import summaries


class ActiveSubspace(Spectrum):
    __doc__ = Spectrum.__doc__

    def __repr__(self) -> str:
        return summaries.subspace_text(self)

    def to_dict(self) -> dict[str, Any]:
        return summaries.subspace_dict(self)
