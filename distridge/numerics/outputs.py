"""The outputs of a study: their names, shapes, units and coordinates, and their places in a flat row of values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array
from distridge.numerics.space import check_names, default_names

# More columns than this, with no names, are one curve.
MAX_UNNAMED_OUTPUTS = 1000

Shape = tuple[int, ...]


class Output:
    """Describes an output: its unit and, for a curve or a field, its axes.

    Args:
        unit: any text. It labels summaries and plots, and converts nothing.
        coords: each axis's name, in order, with its values: numbers, dates or labels. None numbers an axis.
        shape: that of one run's values, where `coords` does not give it.
        coord_units: the units of some axes, by name.

    Example:
        >>> dr.Output("V", {"time": np.linspace(0, 3600, 120)}, coord_units={"time": "s"}).shape
        (120,)
    """

    def __init__(
        self,
        unit: str | None = None,
        coords: Mapping[str, Any] | None = None,
        *,
        shape: int | Sequence[int] | None = None,
        coord_units: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(unit, str | None):
            raise DistridgeError(f"An Output's unit must be text, got {unit!r:.60}. Give coordinates as coords=.")
        if not isinstance(coords, Mapping | None):
            raise DistridgeError(
                f"coords must map each axis's name to its values, got a {type(coords).__name__}. "
                "Write coords={'time': t}."
            )
        self.unit = unit or None
        self.coords = {str(axis): _coordinate(axis, values) for axis, values in (coords or {}).items()}
        if not isinstance(coord_units, Mapping | None) or not set(coord_units or ()) <= set(self.coords):
            raise DistridgeError(f"coord_units must map axes among {list(self.coords)} to units, got {coord_units!r}.")
        self.coord_units = {axis: str(text) for axis, text in (coord_units or {}).items()}
        self.shape: Shape | None = None
        if shape is not None:
            sizes = tuple(check_count("shape", size) for size in (shape if isinstance(shape, Iterable) else [shape]))
            if not self.fits(sizes):
                raise DistridgeError(f"shape is {sizes}, but coords describes {self.extent}. Make them agree.")
            self.shape = sizes
        elif self.coords and all(values is not None for values in self.coords.values()):
            self.shape = tuple(map(np.size, self.coords.values()))  # type: ignore[arg-type]

    @classmethod
    def of(cls, name: str, given: Any) -> "Output":
        """From an Output, a unit, None, or a mapping of the arguments."""
        if isinstance(given, Output):
            return given
        if isinstance(given, str | None):
            return cls(given)
        if not isinstance(given, Mapping) or not set(given) <= {"unit", "coords", "shape", "coord_units"}:
            raise DistridgeError(
                f"outputs describes {name!r} as {given!r:.80}. Give an Output, or a mapping with its arguments: "
                "unit, coords, shape and coord_units."
            )
        try:
            return cls(**given)
        except DistridgeError as error:
            raise DistridgeError(f"Output {name!r}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. `from_dict` is its inverse."""
        # A list, as the order of the axes must survive programs that sort keys.
        axes = [
            {"name": axis, "unit": self.coord_units.get(axis), **_plain(values)} for axis, values in self.coords.items()
        ]
        return {"unit": self.unit, "shape": None if self.shape is None else list(self.shape), "axes": axes}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        axes = entry["axes"]
        coords = {axis["name"]: axis["values"] and np.array(axis["values"], axis.get("dtype")) for axis in axes}
        units = {axis["name"]: axis["unit"] for axis in axes if axis["unit"]}
        return cls(entry["unit"], coords, shape=entry["shape"], coord_units=units)

    @property
    def extent(self) -> str:
        """Its shape in words."""
        if self.coords:
            sizes = self.shape or ["any" if values is None else len(values) for values in self.coords.values()]
            return " × ".join(f"{size} along {axis}" for axis, size in zip(self.coords, sizes, strict=True))
        return f"the shape {self.shape}" if self.shape else "one number"

    def fits(self, shape: Shape) -> bool:
        """Whether it can describe values of this shape."""
        if self.shape is not None or not self.coords:
            return self.shape in (None, shape)
        axes = self.coords.values()
        return len(shape) == len(axes) and all(v is None or len(v) == n for v, n in zip(axes, shape, strict=True))

    def agrees_with(self, other: "Output") -> bool:
        """Whether values of the two can stand in the same columns: the same shape, and no axis that differs."""
        if self.shape != other.shape:
            return False
        if set(self.coords) == set(other.coords) and list(self.coords) != list(other.coords):
            return False
        pairs = zip(self.coords.values(), other.coords.values(), strict=False)
        return all(ours is None or theirs is None or _are_close(ours, theirs) for ours, theirs in pairs)

    def over(self, found: "Output") -> "Output":
        """`found`, with whatever this one says in place of what it says."""
        coords = self.coords or found.coords
        coords = {axis: found.coords.get(axis) if values is None else values for axis, values in coords.items()}
        units = {axis: unit for axis, unit in (found.coord_units | self.coord_units).items() if axis in coords}
        return Output(self.unit or found.unit, coords, shape=found.shape, coord_units=units)

    def _key(self) -> tuple[Any, ...]:
        axes = tuple(
            (axis, self.coord_units.get(axis), None if values is None else values.tobytes())
            for axis, values in self.coords.items()
        )
        return self.unit, self.shape, axes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Output) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"<Output: {self.extent}{f', in {self.unit}' if self.unit else ''}>"


SCALAR = Output(shape=())


@dataclass(frozen=True)
class PlacedOutput:
    """An output whose shape is known, and the first of its columns in a flat row. A field is flattened in C order."""

    name: str
    description: Output = SCALAR
    start: int = 0

    @property
    def shape(self) -> Shape:
        return self.description.shape or ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def unit(self) -> str | None:
        return self.description.unit

    @property
    def coord_units(self) -> dict[str, str]:
        return self.description.coord_units

    @property
    def coords(self) -> dict[str, Array]:
        """The values along every axis. Axes that nobody described are called `index`, and count from 0."""
        given = self.description.coords or dict.fromkeys(unnamed_axes(len(self.shape)))
        return {axis: np.arange(n) if v is None else v for (axis, v), n in zip(given.items(), self.shape, strict=True)}

    def __str__(self) -> str:
        facts = [fact for fact in (self.shape and self.description.extent.removeprefix("the "), self.unit) if fact]
        return self.name + (f" ({', '.join(facts)})" if facts else "")


@dataclass(frozen=True)
class OutputSpace(Mapping[str, PlacedOutput]):
    """The outputs by name, in the order of their columns. `details` has those that are more than a bare number."""

    names: tuple[str, ...]
    details: Mapping[str, Output] = field(default_factory=dict)

    @classmethod
    def of(cls, outputs: Mapping[str, Output]) -> Self:
        """From outputs whose shapes are known."""
        return cls(
            tuple(outputs),
            {name: output for name, output in outputs.items() if output is not SCALAR and output != SCALAR},
        )

    @classmethod
    def unnamed(cls, shape: Shape, name: str = "f") -> Self:
        """For values of this shape in each run."""
        if len(shape) > 1 or math.prod(shape) > MAX_UNNAMED_OUTPUTS:
            return cls((name,), {name: Output(shape=shape)})
        return cls((name,) if math.prod(shape) == 1 else default_names("f", shape[0]))

    @classmethod
    def declared(cls, described: Mapping[str, Output]) -> Self:
        """The outputs side by side, taking those of unknown shape for numbers."""
        shaped = {name: each for name, each in described.items() if each.shape is not None}
        return cls(tuple(described), shaped).described({n: each for n, each in described.items() if n not in shaped})

    @classmethod
    def from_stored(cls, names: Iterable[str], details: Mapping[str, Any] | None) -> Self:
        return cls(tuple(names), {name: Output.from_dict(entry) for name, entry in (details or {}).items()})

    def stored_details(self) -> dict[str, Any]:
        return {name: output.to_dict() for name, output in self.details.items()}

    @cached_property
    def _placed(self) -> dict[str, PlacedOutput]:
        placed, start = {}, 0
        for name in self.names:
            placed[name] = PlacedOutput(name, self.details.get(name, SCALAR), start)
            start += placed[name].size
        return placed

    def __getitem__(self, name: str) -> PlacedOutput:
        return self._placed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __hash__(self) -> int:
        return hash((self.names, frozenset(self.details.items())))

    def __str__(self) -> str:
        return ", ".join(map(str, self.values()))

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self) + sum(math.prod(output.shape or ()) - 1 for output in self.details.values())

    def find(self, output: str | int | None) -> PlacedOutput:
        """By its name, or its position among the outputs. None means the only one."""
        if output is None and len(self) == 1:
            output = 0
        if isinstance(output, str) and output in self:
            return self[output]
        if isinstance(output, int | np.integer) and 0 <= output < len(self):
            return self[self.names[output]]
        raise DistridgeError(f"output must be one of {', '.join(map(repr, self.names))}, got {output!r}.")

    def described(self, described: Mapping[str, Output]) -> Self:
        """With these units and coordinates. Raises if they do not fit."""
        if problem := self.conflict(described):
            raise DistridgeError(problem)
        known = {name: each.description for name, each in self.items()}
        return self.of(known | {name: each.over(known[name]) for name, each in described.items()})

    def described_where_fitting(self, described: Mapping[str, Output]) -> Self:
        return self.described({name: each for name, each in described.items() if not self.conflict({name: each})})

    def conflict(self, described: Mapping[str, Output]) -> str | None:
        """Why these descriptions are not of these outputs."""
        for name, each in described.items():
            if name not in self:
                return (
                    f"outputs describes {name!r}, but the outputs are {list(self.names[:20])}. Use one of these names."
                )
            if not each.fits(self[name].shape):
                found = Output(shape=self[name].shape).extent
                return (
                    f"outputs describes {name!r} as {each.extent}, but a run's values have {found}. "
                    "Give coords an entry for each axis, with a value for each place along it."
                )
        return None

    def present(self, values: Array) -> Array:
        """(n, outputs): whether each of the flat rows (n, columns) has any value of each output."""
        finite = np.isfinite(values).reshape(len(values), self.width)
        if self.width == len(self):
            return finite
        return np.logical_or.reduceat(finite, [output.start for output in self.values()], axis=1)

    def by_column(self, marks: Array) -> Array:
        """(n, columns) from (n, outputs)."""
        return np.repeat(marks, [output.size for output in self.values()], axis=1)


def unnamed_axes(count: int) -> tuple[str, ...]:
    return ("index",) if count == 1 else default_names("index", count)


def output_names(outputs: Any) -> tuple[str, ...] | None:
    """The names in the argument `outputs`."""
    if not isinstance(outputs, Iterable | None):
        raise DistridgeError(
            f"outputs must be a name, a list of them, or a mapping like {{'voltage': Output(...)}}, got {outputs!r}."
        )
    return None if outputs is None else check_names("outputs", [outputs] if isinstance(outputs, str) else outputs)


def descriptions(outputs: Any) -> dict[str, Output]:
    """What the argument `outputs` says besides names."""
    if not isinstance(outputs, Mapping):
        return {}
    given = {str(name): each.description if isinstance(each, PlacedOutput) else each for name, each in outputs.items()}
    return {name: Output.of(name, each) for name, each in given.items()}


def _coordinate(axis: str, given: Any) -> Array | None:
    if given is None:
        return None
    if isinstance(given, Mapping) and list(given) == ["linspace"]:
        try:
            first, last, count = given["linspace"]
            given = np.linspace(first, last, count)
        except (TypeError, ValueError) as error:
            raise DistridgeError(
                f"linspace of the coordinate {axis!r} must be [first, last, whole number of points], "
                f"got {given['linspace']!r:.60}."
            ) from error
    try:
        values = np.array(given)
    except (TypeError, ValueError):
        values = np.array(None)
    if values.ndim != 1 or not len(values):
        raise DistridgeError(
            f"The coordinate {axis!r} must be a list with a value for each place along its axis, got {given!r:.60}."
        )
    kind = values.dtype.kind
    if kind in "fmM" and not np.isfinite(values).all():
        raise DistridgeError(f"The coordinate {axis!r} holds NaN or inf. Give a value for each place along its axis.")
    if kind not in "mM":
        # As it will be when it is read back from JSON.
        values = np.array(values.tolist() if kind in "fiu" else [_text(label) for label in values.tolist()])
    values.flags.writeable = False
    return values


def _text(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def _plain(values: Array | None) -> dict[str, Any]:
    if values is not None and values.dtype.kind in "mM":
        return {"values": values.view("int64").tolist(), "dtype": str(values.dtype)}
    return {"values": None if values is None else values.tolist()}


def _are_close(first: Array, second: Array) -> bool:
    if first.dtype.kind in "fiu" and second.dtype.kind in "fiu":
        # Rounding, also to single precision, makes no other grid.
        return bool(np.allclose(first, second, rtol=1e-7, atol=1e-7 * np.ptp(first)))
    return np.array_equal(first, second)
