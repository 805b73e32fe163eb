"""The result of `sensitivities`, and its views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.indices import Shares
from distridge.analysis.players import MAX_PAIRED, Players
from distridge.analysis.surrogate import Surrogate, with_unit
from distridge.errors import import_extra
from distridge.numerics.arrays import Array

MEASURES = ("shapley", "first_order", "total", "activity", "derivative")
KINDS = {"sobol": "Sobol indices", "shapley": "Shapley effects"}
SHOWN_INPUTS, SHOWN_PAIRS = 25, 10


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivities:
    """Measures of the surrogate, each with one entry for each of the `names`: the groups, then the other inputs.

    Attributes:
        method: "sobol" or "shapley", which says whether `total` or `shapley` ranks the inputs. `ranking` is that one.
        shapley: the Shapley effect, which shares out interactions and dependence. They sum to 1. None for "sobol".
        first_order: the Sobol index, which is the share of the variance that knowing the input alone removes.
        total: the total Sobol index, which is the share that remains when all the others are known.
        second_order: by pair of names, the share that is their interaction alone. None unless it was asked for.
        intervals: for "first_order", "total" and "shapley", (low, high) in an array (len(names), 2), and for
            "second_order" by pair. They include the model's own error. None if the model was not validated.
        derivative: E[(∂f/∂zᵢ)²], in normalised inputs and the output's units. It is 0 for a discrete input.
        activity: the part of `derivative` that lies along the `dim` most active directions.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> model = dr.fit(dr.Samples(x, x @ [3, 4, 0], inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> found = model.sensitivities()
        >>> found.total.round(2).tolist(), found.to_dict()["method"], found.to_xarray().total.dims
        ([0.36, 0.64, 0.0], 'sobol', ('input',))
    """

    output: str
    unit: str | None
    names: tuple[str, ...]
    method: str
    shapley: Array | None
    first_order: Array
    total: Array
    second_order: Mapping[tuple[str, str], float] | None
    intervals: Mapping[str, Any] | None
    level: float | None
    notes: tuple[str, ...]
    activity: Array | None = None
    derivative: Array | None = None
    dim: int | None = None

    @classmethod
    def of(
        cls,
        model: Surrogate,
        players: Players,
        shares: Mapping[str, Shares],
        pairs: Sequence[tuple[int, int]],
        bars: ErrorBars | None,
        **slopes: Any,
    ) -> Self:
        """From the `shares` of one column, by measure."""
        names, notes = players.names, players.notes
        values: dict[str, Any] = {measure: own.value[:, 0] for measure, own in shares.items()}
        intervals: Any = bars and {measure: bars.shares(own)[:, 0] for measure, own in shares.items()}
        for measure in (intervals or {}).keys() - {"second_order"}:
            intervals[measure][~players.varies] = 0
        if players.second_order:
            named = [(names[i], names[j]) for i, j in pairs]
            values["second_order"] = dict(zip(named, values["second_order"].tolist(), strict=True))
            if intervals:
                intervals["second_order"] = dict(
                    zip(named, map(tuple, intervals["second_order"].tolist()), strict=True)
                )
            if len(names) > MAX_PAIRED:
                notes += (f"Second-order indices are given among the {MAX_PAIRED} inputs that interact most, at most.",)
        measures = values.get("shapley"), values["first_order"], values["total"], values.get("second_order")
        level = bars.level if bars else None
        return cls(model.output, model.unit, names, players.method, *measures, intervals, level, notes, **slopes)

    @property
    def kind(self) -> str:
        """In words: "Sobol indices" or "Shapley effects"."""
        return KINDS[self.method]

    @property
    def ranking(self) -> Array:
        return self.total if self.shapley is None else self.shapley

    @property
    def _measures(self) -> dict[str, Array]:
        return {measure: values for measure in MEASURES if (values := getattr(self, measure)) is not None}

    def _cell(self, measure: str, key: Any) -> str:
        value = getattr(self, measure)[key]
        if measure in ("activity", "derivative"):
            return f"{value:.3e}"
        return f"{value:.3f}" + (" ({:.3f} to {:.3f})".format(*self.intervals[measure][key]) if self.intervals else "")

    def __repr__(self) -> str:
        shown = np.argsort(-self.ranking, kind="stable")[:SHOWN_INPUTS]
        headings = [measure.replace("_", " ").replace("shapley", "Shapley effect") for measure in self._measures]
        rows = [["input", *headings], *([self.names[i], *(self._cell(m, i) for m in self._measures)] for i in shown)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            f"Sensitivities of {with_unit(self.output, self.unit)}: {self.kind}"
            + (f", with {100 * self.level:g}% intervals" if self.level else "")
            + (f" (activity at dimension {self.dim})" if self.dim else ""),
            *("  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows),
        ]
        if hidden := len(self.names) - len(shown):
            which = "totals" if self.shapley is None else "effects"
            lines.append(f"  and {hidden:,} more, whose {which} sum to {np.delete(self.ranking, shown).sum():.3f}")
        if pairs := self.second_order:
            largest = sorted(pairs, key=pairs.__getitem__, reverse=True)[:SHOWN_PAIRS]
            width = max(len(" × ".join(pair)) for pair in largest)
            lines.append(
                "  Second order" + f", the largest {len(largest)} of {len(pairs)}" * (len(pairs) > SHOWN_PAIRS)
            )
            lines += [f"  {' × '.join(pair):<{width}}  {self._cell('second_order', pair)}" for pair in largest]
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])

    def to_xarray(self) -> Any:
        """Each measure along `input`, or `pair` for the second order, and its `_interval` along `bound` too."""
        arrays: dict[str, Any] = {measure: ("input", values) for measure, values in self._measures.items()}
        coords: dict[str, Any] = {"input": list(self.names)}
        if self.second_order is not None:
            arrays["second_order"] = "pair", list(self.second_order.values())
            coords["pair"] = [" × ".join(pair) for pair in self.second_order]
        for measure, ends in (self.intervals or {}).items():
            values = np.reshape(list(ends.values()), (-1, 2)) if measure == "second_order" else ends
            arrays[f"{measure}_interval"], coords["bound"] = ((arrays[measure][0], "bound"), values), ["low", "high"]
        attributes = {"output": self.output, "method": self.method, "notes": " ".join(self.notes)}
        return import_extra("xarray", "xarray").Dataset(arrays, coords, attributes)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. The second order is a list, in the order of `pairs`."""

        def plain(values: Any) -> Any:
            return list(values.values()) if isinstance(values, Mapping) else values.tolist()

        measures = {measure: plain(values) for measure, values in self._measures.items()}
        if self.second_order is not None:
            measures |= {"pairs": list(self.second_order), "second_order": plain(self.second_order)}
        intervals = self.intervals and {measure: plain(ends) for measure, ends in self.intervals.items()}
        own = {name: getattr(self, name) for name in ("output", "unit", "method", "level", "dim", "notes")}
        return own | {"names": list(self.names), **measures, "intervals": intervals}
