"""Whether a store's results came from this simulator, and what becomes of them if not."""

import os
from dataclasses import dataclass, replace

from distridge.campaign.file_watch import Tracking
from distridge.data.campaign_store import CampaignStore
from distridge.data.observed import OUTPUT, Observed
from distridge.errors import DistridgeError
from distridge.simulators.contents import Contents
from distridge.simulators.fingerprint import Digests, changes, merged

# Parts that come from the arguments of `evaluate`. Release 0.2.0 stored no VERSION, and observed no files.
VERSION, STEP = "version=", "step="
SHOWN_CHANGES = 8


@dataclass(frozen=True)
class Identity:
    """A simulator as it is now. `sources` are files of its modules, and its files move with the `homes`."""

    digests: Digests
    sources: list[str]
    homes: list[str]
    tracking: Tracking


def adopt(store: CampaignStore, identity: Identity, outputs: tuple[str, ...] | None, on_change: str) -> Observed:
    """Record the simulator in the store, and deal with the results of another. Gives what is known of its runs."""
    ledger, state, contents = store.ledger, store.ledger.state, Contents()
    results = int(ledger.stored.sum())

    def compared(digests: Digests | None, epoch: str) -> tuple[list[str], Observed]:
        observed = _moved(Observed.read(store.objects, epoch), identity)
        now = {path: contents.digest(path) for path, digest in observed.files.items() if digest != OUTPUT}
        # A file that is absent and lay elsewhere may be one that only the workers have, and they check it.
        checked = "" if on_change == "keep" else tuple(f"{home}/" for home in identity.homes)
        edited = [path for path in now if now[path] != observed.files[path] and (now[path] or path.startswith(checked))]
        if VERSION not in (digests or {}):
            return [VERSION], observed
        return changes(digests or {}, identity.digests) + edited, observed

    changed, observed = compared(state.simulator, state.epoch)
    other_outputs = results and outputs not in (None, ledger.outputs)
    if changed == [STEP] and on_change != "rerun" and (on_change == "keep" or not ledger.stored_grad.any()):
        # The values are still those of this simulator.
        store.update(simulator=(state.simulator or {}) | {STEP: identity.digests[STEP]})
        changed = []
    # Results that came with the store are of an unknown simulator: kept, unless asked otherwise.
    if results and changed and state.simulator is not None and on_change == "error":
        raise DistridgeError(_refusal(store, changed))
    if other_outputs and on_change != "rerun":
        raise DistridgeError(
            f"{store.objects.name} holds the outputs {list(ledger.outputs)}, got {list(outputs or ())}. "
            "Use those names, or pass on_change='rerun' to replace the old results."
        )

    earlier = store.epoch
    if results and on_change == "rerun" and (changed or other_outputs or not state.rerunning):
        if state.successor:
            changed, begun = compared(state.successor["simulator"], state.successor["epoch"])
        if state.successor and not changed:
            observed = begun
        else:
            store.plan_successor(identity.digests)
    elif changed or (on_change == "rerun" and not state.rerunning):
        store.new_epoch(identity.digests, rerunning=on_change == "rerun")
    else:
        store.update(successor=None)
        earlier = store.epoch
    if store.epoch != earlier:
        # An argument that names an output looks like an input, once that output exists.
        observed = Observed({path: OUTPUT for path in identity.tracking.live if observed.files.get(path) == OUTPUT})
    remember(store, identity.digests)
    for path in (*identity.tracking.live, *identity.sources):
        if path not in observed.files and identity.tracking.covers(path) and (digest := contents.digest(path)):
            observed.files[path] = digest
    observed.homes = identity.homes
    observed.replace(store.objects, store.epoch)
    return observed


def remember(store: CampaignStore, digests: Digests) -> None:
    """These digests, too, are those of the simulator that is running."""
    state = store.ledger.state
    known = state.successor["simulator"] if state.successor else state.simulator
    store.update_running(simulator=merged(known or {}, digests))


def _moved(observed: Observed, identity: Identity) -> Observed:
    """Its tracked files, at the places that they have if their folder was moved or copied."""

    def moved(path: str) -> str:
        for old, new in zip(observed.homes, identity.homes, strict=False):
            if old != new and os.path.exists(there := os.path.normpath(os.path.join(new, os.path.relpath(path, old)))):
                return there
        return path

    files = observed.files if observed.homes == identity.homes else {moved(p): d for p, d in observed.files.items()}
    return replace(observed, files={path: digest for path, digest in files.items() if identity.tracking.covers(path)})


def _refusal(store: CampaignStore, changed: list[str]) -> str:
    results = f"The {store.ledger.stored.sum():,} results in {store.objects.name}"
    if VERSION not in (store.ledger.state.simulator or {}):
        cause = f"{results} were made by an earlier distridge, which could miss a change of the simulator."
    else:
        names = ", ".join(changed[:SHOWN_CHANGES]) + ", …" * (len(changed) > SHOWN_CHANGES)
        cause = f"{results} came from a different simulator. What changed: {names}."
    return (
        f"{cause} Pass on_change='keep' if the two agree, or on_change='rerun' to replace the old results "
        "(--on-change on the command line)."
    )
