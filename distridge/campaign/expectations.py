"""What a campaign expects its outputs to be, from the argument `outputs` and from what the store holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from distridge.data.campaign_store import CampaignStore
from distridge.data.ledger import Ledger
from distridge.errors import DistridgeError
from distridge.numerics.outputs import Output, OutputSpace, descriptions, output_names
from distridge.simulators.base import Request

KEPT = "The results are kept. Call evaluate again with outputs that fit them."


@dataclass(frozen=True)
class Expectations:
    """A list `named` chooses among a mapping's outputs. Those `described` leave the others as they are."""

    named: tuple[str, ...] | None
    described: dict[str, Output]

    @classmethod
    def of(cls, outputs: Any, own: Any) -> Self:
        """From the argument of `evaluate`, and the simulator's `own`."""
        names = next((each for each in (outputs, own) if each is not None and not isinstance(each, Mapping)), None)
        return cls(output_names(names), descriptions(own) | descriptions(outputs))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: each.shape for name, each in self.described.items() if each.shape is not None}

    def record(self, store: CampaignStore) -> None:
        state = store.ledger.state
        earlier = state.successor.get("described") if state.successor else state.described
        described = (earlier or {}) | {name: each.to_dict() for name, each in self.described.items()}
        store.update_running(described=described or None)
        if not _has_results(store.ledger):
            store.update_running(open_ended=not self._first_names(store.ledger))

    def request(self, request: Request, ledger: Ledger) -> Request:
        """With the names to keep, and the layout that cuts up a result without names. It has no coordinates."""
        if _has_results(ledger):
            names = None if ledger.state.open_ended and not self.named else ledger.outputs
            shaped = {name: Output(shape=each.shape) for name, each in ledger.layout.items() if each.shape}
            return replace(request, outputs=names, layout=OutputSpace(ledger.outputs, shaped))
        names = self._first_names(ledger)
        if not self.described and (self.named or not names):
            return replace(request, outputs=names)
        known = {**({} if self.named else ledger.layout.details), **self.described}
        order = names or tuple(self.described)
        shaped = {name: Output(shape=known[name].shape) for name in order if name in known and known[name].shape != ()}
        return replace(request, outputs=names, layout=OutputSpace(order, shaped))

    def check(self, store: CampaignStore, earlier: Mapping[str, Any] | None) -> None:
        """Raise if the results are not as described, and go back to the `earlier` descriptions of those outputs."""
        ledger = store.ledger
        if not self.described or not _has_results(ledger):
            return
        undefined = {name for name, count in zip(ledger.outputs, ledger.counts(), strict=True) if not count}
        problems = {name: ledger.layout.conflict({name: each}) for name, each in self.described.items()}
        if wrong := [name for name, problem in problems.items() if problem and name not in undefined]:
            kept = {name: entry for name, entry in (ledger.state.described or {}).items() if name not in wrong}
            store.update(described=kept | {name: entry for name, entry in (earlier or {}).items() if name in wrong})
            raise DistridgeError(f"{problems[wrong[0]]} {KEPT}")

    def _first_names(self, ledger: Ledger) -> tuple[str, ...] | None:
        declared = tuple(ledger.state.declared_outputs or ())
        return self.named or (declared if declared and set(self.described) <= set(declared) else None)


def _has_results(ledger: Ledger) -> bool:
    return bool(ledger.stored.any()) and not ledger.state.successor
