"""`dataset[index]`, for torch's own datasets and for those whose `__getitem__` can be read."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from ringloader._compat.fallbacks import NotNative, Unproved
from ringloader._compat.loader import Index
from ringloader._plan.guards import MISSING, name_of
from ringloader._plan.patch_detection import require_attributes, require_methods
from ringloader._plan.program.concat import LocalPosition, Merged, Route, Split
from ringloader._plan.program.images import ImageNode, holds_an_image
from ringloader._plan.program.nodes import Container, Node, Program
from ringloader._plan.program.values import ARRAYS, is_integer
from .subscripts import subscript
from .symbols import CONTAINERS, Bound, BuiltDict, BuiltList, Value, library_name
from .tracing import Tracing


def fetch(tracer: Tracing, dataset: object, index: Value, *, batched: bool) -> Value:
    """If `batched`, stock would call the dataset's `__getitems__`, where it has one."""
    if type(dataset) in (*CONTAINERS, *ARRAYS):
        tracer.note_dataset(name_of(dataset))
        return subscript(tracer, dataset, index)
    method = getitem_of(tracer, dataset, batched)
    if method.holder in OWN:
        return read_own(tracer, method.holder, dataset, index, batched)
    return tracer.call(method, [index], {})


def getitem_of(tracer: Tracing, dataset: object, batched: bool) -> Bound:
    """Raises NotNative unless that is how stock gets each sample."""
    guards, name = tracer.guards, name_of(dataset)
    if not tracer.is_object(dataset):
        raise NotNative(f"the dataset is a {name}")
    if guards.inherited(guards.type_of(dataset), "__getattr__")[0] is not None:
        raise NotNative(f"{name} defines __getattr__")
    method = tracer.special_method(dataset, "__getitem__")
    if batched:
        holder, many = guards.inherited(type(dataset), "__getitems__")
        is_torchs = holder is method.holder and holder in (Subset, StackDataset)
        is_ours = library_name(many) == "ringloader._storage.images.__getitems__"  # It prefetches.
        is_known = is_torchs or is_ours or many in (None, MISSING)
        if guards.own(dataset, "__getitems__") is not MISSING or not is_known:
            raise NotNative(f"{name} has its own __getitems__")
    tracer.note_dataset(name)
    return method


def read_own(tracer: Tracing, cls: type, dataset: object, index: Value, batched: bool) -> Value:
    require_attributes(tracer.guards, cls, "__getitem__", "__getitems__")
    if not isinstance(index, Node):
        raise Unproved(f"indexes a {cls.__name__} with something other than one index")
    return OWN[cls](tracer, dataset, index, batched)


def members_of(tracer: Tracing, dataset: object, name: str) -> list[Value]:
    members = tracer.attribute(dataset, name)
    if type(members) not in (list, tuple):
        raise NotNative(f"{name_of(dataset)}.{name} is a {name_of(members)}")
    return [subscript(tracer, members, at) for at in range(len(tracer.guards.contents(members)))]


def _tensors(tracer: Tracing, dataset: object, index: Node, batched: bool) -> Value:
    return tuple(subscript(tracer, each, index) for each in members_of(tracer, dataset, "tensors"))


def row_or_rows(indices: Sequence[Index], index: Value) -> Value:
    return [indices[i] for i in index] if isinstance(index, list) else indices[index]


def _subset(tracer: Tracing, dataset: object, index: Node, batched: bool) -> Value:
    inner = tracer.attribute(dataset, "dataset")
    indices = tracer.attribute(dataset, "indices")
    if type(indices) not in (list, tuple, range, *ARRAYS):
        raise NotNative(f"{name_of(dataset)}.indices is a {name_of(indices)}")
    row = subscript(tracer, indices, index)
    if not batched:
        row.function = row_or_rows
    elif isinstance(inner, Subset | StackDataset):
        tracer.program.phases.append([])
    return fetch(tracer, inner, row, batched=batched)


def _stack(tracer: Tracing, dataset: object, index: Node, batched: bool) -> Value:
    def read(member: Value) -> Value:
        if batched:
            tracer.program.phases.append([])
        return fetch(tracer, member, index, batched=batched)

    if type(members := tracer.attribute(dataset, "datasets")) is dict:
        keys = tracer.guards.contents(members)
        return BuiltDict((key, read(subscript(tracer, members, key))) for key in keys)
    return tuple(map(read, members_of(tracer, dataset, "datasets")))


def _concat(tracer: Tracing, dataset: object, index: Node, batched: bool) -> object:
    require_methods(tracer.guards, dataset, "__len__")
    members = members_of(tracer, dataset, "datasets")
    ends = tuple(members_of(tracer, dataset, "cumulative_sizes"))
    if set(map(type, ends)) != {int} or len(ends) != len(members) or sorted(ends) != list(ends):
        raise NotNative("ConcatDataset.cumulative_sizes does not fit its datasets")
    if not is_integer(index.example) or ends[0] < 0 or ends[-1] == 0:
        raise NotNative("ConcatDataset is empty, or its index is not an integer")

    split, outer = Split(index, ends), tracer.program
    for part, (start, end) in enumerate(itertools.pairwise((0, *ends))):
        if start < end:
            program = split.programs[part] = tracer.program = Program(LocalPosition(index))
            sample = fetch(tracer, members[part], program.position, batched=False)
            program.finish(tracer.as_node(sample))
    tracer.program = outer
    tracer.emit(split)
    return _merge(tracer, split, {part: inner.result for part, inner in split.programs.items()})


def _merge(tracer: Tracing, split: Split, fields: dict[int, Node]) -> object:
    first, *_ = nodes = list(fields.values())
    if all(isinstance(node, ImageNode) for node in nodes):
        origins = [
            replace(origin, route=Route(((split, part), *origin.route.turns)))
            for part, image in fields.items()
            for origin in image.origins  # type: ignore[attr-defined]
        ]
        return tracer.emit(ImageNode(Merged(split, fields), origins))
    forms = {
        (node.kind, node.keys, len(node.arguments)) if isinstance(node, Container) else None
        for node in nodes
    }
    if isinstance(first, Container) and len(forms) == 1:
        items = [
            _merge(tracer, split, {part: node.arguments[at] for part, node in fields.items()})
            for at in range(len(first.arguments))
        ]
        if first.kind is dict:
            return BuiltDict(zip(first.keys, items, strict=True))
        return tuple(items) if first.kind is tuple else BuiltList(items)
    if any(map(holds_an_image, nodes)):
        raise NotNative("the concatenated datasets give different kinds of samples")
    return tracer.emit(Merged(split, fields))


OWN: dict[type, Callable[[Tracing, Value, Node, bool], Value]] = {
    TensorDataset: _tensors,
    Subset: _subset,
    StackDataset: _stack,
    ConcatDataset: _concat,
}
