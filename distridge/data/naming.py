"""The names of a store's or a Dataset's inputs and outputs, from the arguments, its coordinates and our attribute."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from distridge.data.alignment import Labelled, matching, oriented
from distridge.data.samples import Samples, input_names, output_names
from distridge.errors import DistridgeError
from distridge.numerics.labels import are_names
from distridge.numerics.space import InputSpace, check_names

# The labels of a dimension that has this name and length, or none.
Coordinates = Callable[[Any, int], Sequence[Any]]


def named_samples(
    arrays: dict[str, Labelled],
    coordinates: Coordinates,
    recorded: Mapping[str, Any],
    inputs: Any = None,
    outputs: str | Iterable[str] | None = None,
    grad_units: str | None = None,
) -> Samples:
    """The arguments win over the coordinates, and those over our attribute, which xarray keeps as columns move."""
    arrays = _with_coordinates(oriented(arrays), coordinates)
    space, own_outputs = recorded.get("inputs"), recorded.get("outputs", ())
    if len(own_outputs) > 1 and len(arrays["f"].dims) == 1:
        # One output was selected, and its label is left as a scalar coordinate.
        own_outputs = coordinates("output", 1) or own_outputs
    inputs, outputs = list(inputs) if isinstance(inputs, Iterator) else inputs, output_names(outputs)
    input_labels = _label_columns(arrays, "x", space.names if space else (), input_names(inputs))
    output_labels = _label_columns(arrays, "f", own_outputs, outputs)
    if inputs is None and input_labels:
        inputs = _declared(space, check_names("x", input_labels))
    return Samples(
        arrays["x"],
        arrays["f"],
        arrays.get("grad"),
        arrays.get("weight"),
        inputs,
        outputs or output_labels or None,
        grad_units or recorded.get("grad_units", "physical"),
    )


def _with_coordinates(arrays: dict[str, Labelled], coordinates: Coordinates) -> dict[str, Labelled]:
    """Arrays that share a dimension need its labels only once: the others follow."""
    labelled, seen = dict(arrays), {None}
    for role, array in arrays.items():
        for axis, dimension in enumerate(array.dims[1:], 1):
            if dimension not in seen:
                seen.add(dimension)
                labels = coordinates(dimension, array.values.shape[axis])
                texts = [label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels]
                labelled[role] = labelled[role].labelled(axis, texts)
    return labelled


def _label_columns(
    arrays: dict[str, Labelled], role: str, recorded: Sequence[str], given: Sequence[str] | None
) -> Sequence[Any]:
    """Labels the columns of x or f in `arrays`, and returns the labels that the store has for them."""
    array = arrays[role]
    if len(array.dims) != 2:
        return recorded
    labels = array.labels[1] if are_names(array.labels[1]) or not recorded else recorded
    if len(labels) == array.values.shape[1]:
        arrays[role] = array.labelled(1, labels)
        if given and _renames(labels, given):
            new = dict(zip(labels, given, strict=True))
            arrays[role] = array.labelled(1, given)
            for axis, old in enumerate(arrays["grad"].labels if "grad" in arrays else ()):
                if set(old) == set(new):
                    arrays["grad"] = arrays["grad"].labelled(axis, [new[label] for label in old])
    return labels


def _renames(labels: Sequence[Any], names: Sequence[str]) -> bool:
    """Whether these are new names for the columns in their order: any old one among them is in its old place."""
    if len(labels) != len(names) or matching(labels, names) is not None:
        return False
    old = set(labels)
    return all(name == label or name not in old for name, label in zip(names, labels, strict=True))


def _declared(space: InputSpace | None, names: tuple[str, ...]) -> Any:
    """The recorded distributions of the inputs that have these names."""
    if space is None:
        return names
    if space.names == names:
        return space
    known = dict(zip(space.names, space.distributions, strict=True))
    unknown = [name for name in names if name not in known]
    if unknown and any(distribution != space.distributions[0] for distribution in space.distributions):
        raise DistridgeError(
            f"The inputs are labelled {unknown[:10]}, but their distributions are recorded for {list(known)[:10]}. "
            "Use those names as the coordinates, or declare the inputs again with inputs= in Samples or open_zarr."
        )
    return {name: known.get(name, space.distributions[0]) for name in names}
