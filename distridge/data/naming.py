"""The names of a store's or a Dataset's inputs and outputs, from the arguments, its coordinates and our attribute."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from distridge.data.alignment import Labelled, oriented
from distridge.data.samples import Samples, input_names
from distridge.errors import DistridgeError
from distridge.numerics.labels import are_names, matching
from distridge.numerics.outputs import OutputSpace, descriptions, output_names
from distridge.numerics.space import InputSpace, check_names

# The labels of a dimension that has this name and length, or none.
Coordinates = Callable[[Any, int], Sequence[Any]]


def named_samples(
    arrays: dict[str, Any],
    coordinates: Coordinates,
    recorded: Mapping[str, Any],
    inputs: Any = None,
    outputs: Any = None,
    grad_units: str | None = None,
) -> Samples:
    """The arguments win over the coordinates, and those over our attribute, which xarray keeps as columns move."""
    inputs, outputs = (list(each) if isinstance(each, Iterator) else each for each in (inputs, outputs))
    by_name = {role: arrays[role] for role in ("f", "grad") if isinstance(arrays.get(role), Mapping)}
    first = {"f": next(iter(by_name["f"].values()))} if by_name.get("f") else {}
    turned = oriented({role: array for role, array in arrays.items() if role not in by_name} | first)
    arrays = _with_coordinates({role: array for role, array in turned.items() if role not in by_name}, coordinates)
    parts = {
        role: {name: _with_axes(part, arrays["x"], coordinates) for name, part in each.items()}
        for role, each in by_name.items()
    }
    space, layout = recorded.get("inputs"), None if parts else recorded.get("outputs")
    input_labels = _label_columns(arrays, "x", space.names if space else (), input_names(inputs))
    if inputs is None and input_labels:
        inputs = _declared(space, check_names("x", input_labels))
    if layout and layout.width > len(layout):
        outputs = _among_fields(arrays, layout, outputs)
    elif "f" in arrays:
        outputs = _among_scalars(arrays, layout or OutputSpace(()), outputs, coordinates)
    else:
        outputs = outputs or layout
    given: dict[str, Any] = arrays | parts
    units = grad_units or recorded.get("grad_units", "physical")
    return Samples(given["x"], given.get("f"), given.get("grad"), given.get("weight"), inputs, outputs, units)


def _among_scalars(arrays: dict[str, Labelled], layout: OutputSpace, outputs: Any, coordinates: Coordinates) -> Any:
    """The `outputs` for `Samples`, where the store knows of no curve. It labels the columns of f."""
    own: Sequence[str] = layout.names
    if len(own) > 1 and len(arrays["f"].dims) == 1:
        # One output was selected, and its label is left as a scalar coordinate.
        own = coordinates("output", 1) or own
    described = descriptions(outputs)
    labels = _label_columns(arrays, "f", own, None if described else output_names(outputs))
    if not own:
        if len(arrays["f"].dims) > 2:
            arrays["f"] = _with_axes(arrays["f"], arrays["x"], coordinates)
        return outputs
    if described and not set(described) & set(labels):
        return outputs
    names = output_names(labels if described or not outputs else outputs) or ()
    # Outputs that are renamed in place keep their units.
    former = labels if _renames(labels, names) else names
    details = {name: layout.details[old] for name, old in zip(names, former, strict=True) if old in layout.details}
    return OutputSpace(names, details).described(described)


def _among_fields(arrays: dict[str, Labelled], layout: OutputSpace, outputs: Any) -> OutputSpace:
    """The outputs that are asked for. It leaves only their columns in `arrays`."""
    wide = {role: arrays[role] for role in ("f", "grad") if role in arrays}
    if any(array.values.shape[1:2] != (layout.width,) for array in wide.values()):
        raise DistridgeError(
            f"The runs are recorded with the outputs {layout}, in {layout.width:,} columns, which f no longer has. "
            "Choose outputs with open_zarr(path, outputs=...), or pass the arrays to Samples."
        )
    names = layout.names if outputs is None or isinstance(outputs, Mapping) else output_names(outputs) or ()
    if _renames(layout.names, names):
        return OutputSpace.of({name: old.description for name, old in zip(names, layout.values(), strict=True)})
    chosen = [layout.find(name) for name in names]
    if names != layout.names:
        columns = [column for output in chosen for column in range(layout.width)[output.columns]]
        for role, array in wide.items():
            arrays[role] = replace(array, values=array.taken(role, {1: columns})).labelled(1, ())
    return OutputSpace.of({output.name: output.description for output in chosen}).described(descriptions(outputs))


def _with_axes(array: Labelled, x: Labelled, coordinates: Coordinates) -> Labelled:
    """With the labels of the dimensions that x does not have."""
    for axis, dimension in enumerate(array.dims):
        if dimension is not None and dimension not in x.dims:
            array = array.labelled(axis, _texts(coordinates(dimension, array.values.shape[axis])))
    return array


def _texts(labels: Sequence[Any]) -> Sequence[Any]:
    return [label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels]


def _with_coordinates(arrays: dict[str, Labelled], coordinates: Coordinates) -> dict[str, Labelled]:
    """Arrays that share a dimension need its labels only once: the others follow."""
    labelled, seen = dict(arrays), {None, *arrays["x"].dims[:1]}
    for role, array in arrays.items():
        for axis, dimension in enumerate(array.dims[1:], 1):
            if dimension not in seen:
                seen.add(dimension)
                labels = coordinates(dimension, array.values.shape[axis])
                labelled[role] = labelled[role].labelled(axis, _texts(labels))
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
    return space.arranged(names, dict.fromkeys(unknown, space.distributions[0]))
