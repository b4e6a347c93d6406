"""`dataset[index]`, for torch's own datasets and for those whose `__getitem__` can be read."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from .._facts import MISSING, NotNative, Unproved, name_of
from .._original import ONLY_PREFETCH, require_attributes, require_methods
from .._program.concat import LocalPosition, Merged, Route, Split
from .._program.nodes import Container, Node, Program
from .._program.pictures import Picture, holds_a_picture
from .._program.values import ARRAYS, is_integer
from .subscripts import CONTAINERS, subscript
from .symbols import BuiltDict, BuiltList

if TYPE_CHECKING:
    from .reader import Reader


def fetch(reader: "Reader", dataset: Any, index: Any, *, batched: bool) -> Any:
    """If `batched`, stock would call the dataset's `__getitems__`, where it has one."""
    if type(dataset) in (*CONTAINERS, *ARRAYS):
        reader.note_dataset(name_of(dataset))
        return subscript(reader, dataset, index)
    facts, name = reader.facts, name_of(dataset)
    if not reader.is_object(dataset):
        raise NotNative(f"the dataset is a {name}")
    if facts.inherited(facts.type_of(dataset), "__getattr__")[0] is not None:
        raise NotNative(f"{name} defines __getattr__")
    method = reader.special_method(dataset, "__getitem__")
    if batched:
        holder, many = facts.inherited(type(dataset), "__getitems__")
        is_torchs = holder is method.holder and holder in (Subset, StackDataset)
        is_ours = any(many is known for known in ONLY_PREFETCH)
        if facts.own(dataset, "__getitems__") is not MISSING or not (
            is_torchs or is_ours or many in (None, MISSING)
        ):
            raise NotNative(f"{name} has its own __getitems__")
    reader.note_dataset(name)
    if method.holder in OWN:
        return read_own(reader, method.holder, dataset, index, batched)
    return reader.call(method, [index], {})


def read_own(reader: "Reader", cls: type, dataset: Any, index: Any, batched: bool) -> Any:
    require_attributes(reader.facts, cls, "__getitem__", "__getitems__")
    if not isinstance(index, Node):
        raise Unproved(f"indexes a {cls.__name__} with something other than one index")
    return OWN[cls](reader, dataset, index, batched)


def _members(reader: "Reader", dataset: Any, name: str) -> list[Any]:
    members = reader.attribute(dataset, name)
    if type(members) not in (list, tuple):
        raise NotNative(f"{name_of(dataset)}.{name} is a {name_of(members)}")
    return [subscript(reader, members, at) for at in range(len(reader.facts.contents(members)))]


def _tensors(reader: "Reader", dataset: Any, index: Node, batched: bool) -> Any:
    return tuple(
        subscript(reader, tensor, index) for tensor in _members(reader, dataset, "tensors")
    )


def _row_or_rows(indices: Any, index: Any) -> Any:
    return [indices[i] for i in index] if isinstance(index, list) else indices[index]


def _subset(reader: "Reader", dataset: Any, index: Node, batched: bool) -> Any:
    inner = reader.attribute(dataset, "dataset")
    indices = reader.attribute(dataset, "indices")
    if type(indices) not in (list, tuple, range, *ARRAYS):
        raise NotNative(f"{name_of(dataset)}.indices is a {name_of(indices)}")
    row = subscript(reader, indices, index)
    if not batched:
        row.function = _row_or_rows
    elif isinstance(inner, Subset | StackDataset):
        reader.program.phases.append([])
    return fetch(reader, inner, row, batched=batched)


def _stack(reader: "Reader", dataset: Any, index: Node, batched: bool) -> Any:
    def read(member: Any) -> Any:
        if batched:
            reader.program.phases.append([])
        return fetch(reader, member, index, batched=batched)

    if type(members := reader.attribute(dataset, "datasets")) is dict:
        keys = reader.facts.contents(members)
        return BuiltDict((key, read(subscript(reader, members, key))) for key in keys)
    return tuple(map(read, _members(reader, dataset, "datasets")))


def _concat(reader: "Reader", dataset: Any, index: Node, batched: bool) -> Any:
    require_methods(reader.facts, dataset, "__len__")
    members = _members(reader, dataset, "datasets")
    ends = tuple(_members(reader, dataset, "cumulative_sizes"))
    if set(map(type, ends)) != {int} or len(ends) != len(members) or sorted(ends) != list(ends):
        raise NotNative("ConcatDataset.cumulative_sizes does not fit its datasets")
    if not is_integer(index.example) or ends[0] < 0 or ends[-1] == 0:
        raise NotNative("ConcatDataset is empty, or its index is not an integer")

    split, outer = Split(index, ends), reader.program
    for part, (start, end) in enumerate(itertools.pairwise((0, *ends))):
        if start < end:
            program = split.programs[part] = reader.program = Program(LocalPosition(index))
            sample = fetch(reader, members[part], program.position, batched=False)
            program.finish(reader.as_node(sample))
    reader.program = outer
    reader.emit(split)
    return _merge(reader, split, {part: inner.result for part, inner in split.programs.items()})


def _merge(reader: "Reader", split: Split, fields: dict[int, Node]) -> Any:
    first, *_ = nodes = list(fields.values())
    if all(isinstance(node, Picture) for node in nodes):
        origins = [
            replace(origin, route=Route(((split, part), *origin.route.turns)))
            for part, picture in fields.items()
            for origin in picture.origins  # type: ignore[attr-defined]
        ]
        return reader.emit(Picture(Merged(split, fields), origins))
    forms = {
        (node.kind, node.keys, len(node.arguments)) if isinstance(node, Container) else None
        for node in nodes
    }
    if isinstance(first, Container) and len(forms) == 1:
        items = [
            _merge(reader, split, {part: node.arguments[at] for part, node in fields.items()})
            for at in range(len(first.arguments))
        ]
        if first.kind is dict:
            return BuiltDict(zip(first.keys, items, strict=True))
        return tuple(items) if first.kind is tuple else BuiltList(items)
    if any(map(holds_a_picture, nodes)):
        raise NotNative("the concatenated datasets give different kinds of samples")
    return reader.emit(Merged(split, fields))


OWN: dict[type, Callable[["Reader", Any, Node, bool], Any]] = {
    TensorDataset: _tensors,
    Subset: _subset,
    StackDataset: _stack,
    ConcatDataset: _concat,
}
