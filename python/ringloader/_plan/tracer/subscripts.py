"""`container[key]`, and unpacking."""

import operator
from types import EllipsisType

import torch

from ringloader._compat.fallbacks import Unproved
from ringloader._plan.guards import MISSING, name_of
from ringloader._plan.patch_detection import require_tensor_method
from ringloader._plan.program.arrays import ArrayRow, ArraySource, Window, require_ordinary
from ringloader._plan.program.frozen import selects_by_place
from ringloader._plan.program.images import ImageNode
from ringloader._plan.program.lists import ListItem
from ringloader._plan.program.nodes import BatchValues, Node
from ringloader._plan.program.numeric import rearranged
from ringloader._plan.program.values import ARRAYS, Layout, address_of, is_integer, shape_of
from .pandas import as_table_part, subscript_part
from .symbols import CONTAINERS, BuiltDict, BuiltList, Iteration, TablePart, Value, is_immutable
from .tracing import Tracing


def _is_basic(part: Value) -> bool:
    """Whether it selects by place alone, and gives a view."""
    if type(part) is slice:
        return {type(part.start), type(part.stop), type(part.step)} <= {int, type(None)}
    return type(part) in (int, EllipsisType, type(None))


def _parts(key: Value) -> tuple[object, ...]:
    return key if type(key) is tuple else (key,)


def subscript(tracer: Tracing, container: Value, key: Value) -> Value:
    kind = type(container)
    require_tensor_method(tracer.guards, "__getitem__")
    if isinstance(container, Node):
        refine = rearranged if all(map(_is_basic, _parts(key))) else None
        return tracer.apply(operator.getitem, container, key, refine=refine)
    if kind is TablePart:
        return subscript_part(tracer, container, key)
    if kind in (*CONTAINERS, BuiltList, BuiltDict) and is_immutable(key):
        return constant_item(tracer, container, key)
    if kind in ARRAYS and all(map(_is_basic, _parts(key))):
        require_ordinary(tracer.guards, container, tracer.label_of(container))
        if not shape_of(view := tracer.attempt(operator.getitem, container, key)):
            return tracer.apply(operator.getitem, container, key)
        return tracer.labelled(view, tracer.label_of(container))
    if kind in (*CONTAINERS, *ARRAYS):
        return _from_source(tracer, container, key)
    if tracer.is_object(container):
        return tracer.sample_of(container, key)
    return tracer.apply(operator.getitem, container, key)


def constant_item(tracer: Tracing, container: Value, key: Value) -> object:
    kind = type(container)
    if kind is dict:
        item = tracer.guards.entry(container, key)
    elif kind is list and type(key) is int:
        item = tracer.guards.item(container, key)
    elif kind is list:
        raise Unproved(f"slices all of {tracer.label_of(container)}")
    else:
        item = tracer.attempt(operator.getitem, container, key)
        if kind is BuiltList and type(key) is slice:
            return BuiltList(item)
    if item is MISSING:
        raise Unproved(f"reads the missing item {key!r} of {tracer.label_of(container)}")
    return as_table_part(tracer.labelled(item, f"{tracer.label_of(container)}[{key!r}]"))


def _from_source(tracer: Tracing, container: Value, key: Value) -> Node:
    source = tracer.source(container)
    if not isinstance(lifted := tracer.lift(key), Node):
        raise Unproved(f"reads the same part of {source.label} for each sample")
    call = tracer.plain_call(operator.getitem, source, lifted)
    if isinstance(source, ArraySource):
        source.is_read_by_place &= selects_by_place(lifted.example)
        return tracer.emit(_taken(call, source, _parts(key)) or call)
    return tracer.emit(ListItem(call, is_subscript=True))


def _taken(call: Node, source: ArraySource, parts: tuple[Value, ...]) -> ArrayRow | None:
    """If one part of the key is an integer or a window that moves, and the others are fixed."""
    moving = [place for place, part in enumerate(parts) if not _is_basic(part)]
    if len(moving) != 1:
        return None
    before, part, after = parts[: moving[0]], parts[moving[0]], parts[moving[0] + 1 :]
    if any(p is ... for p in before):
        axis = len(source.layout.shape) - 1 - sum(p is not None for p in after)
    else:
        axis = sum(p is not None for p in before)
    count, stride = source.layout.shape[axis], source.layout.strides[axis]

    def is_row(value: Value) -> bool:
        return isinstance(value, Node) and is_integer(value.example)

    first: int | slice
    if is_row(part):
        row, window, first = part, None, 0
    elif type(part) is slice and is_row(part.start) and is_row(part.stop):
        start, stop = int(part.start.example), int(part.stop.example)
        if not (part.step is None or (type(part.step) is int and part.step > 0)):
            return None
        if not 0 <= start < stop <= count:
            raise Unproved(f"takes a window that lies outside {source.label} for index 0")
        row, window = part.start, Window(part.stop, stop - start)
        first, count = slice(0, window.length, part.step), count - window.length + 1
    else:
        return None

    whole = source.live().view(source.layout)
    key = (*before, first, *after)
    view = whole[key if any(p is ... for p in key) else (*key, ...)]
    if view.shape != shape_of(call.example) or view.size == 0:
        return None
    offset = source.layout.offset + address_of(view) - address_of(whole)
    layout = Layout(offset, (count, *view.shape), (stride, *view.strides))
    return ArrayRow(call, source, layout, row, window)


class Unpacked(Node):
    """The items of a sequence, which have to be as many as the example's."""

    def __init__(self, call: Node) -> None:
        super().__init__(call.function, call.arguments, call.example)

    def listed(self, batch: BatchValues) -> list[Value]:
        items = list(map(tuple, batch.unthawed(self.arguments[0])))
        return items if set(map(len, items)) == {len(self.example)} else super().listed(batch)


def unpack(tracer: Tracing, value: Value, count: int) -> list[Value]:
    if type(value) is list:
        value = tracer.guards.contents(value)
    if type(value) is Iteration:
        value = tuple(value.items)
    if type(value) in (tuple, BuiltList, torch.Size):
        if len(value) != count:
            raise Unproved(f"unpacks {len(value)} values into {count}")
        return list(value)
    if not isinstance(value, Node) or isinstance(value, ImageNode):
        raise Unproved(f"unpacks a {name_of(value)}")

    def exactly(sequence: Value) -> tuple[object, ...]:
        if len(items := tuple(sequence)) != count:
            raise ValueError(f"expected {count} values to unpack, but got {len(items)}")
        return items

    items = tracer.apply(exactly, value, refine=Unpacked)

    def item(place: int) -> Node:
        call = tracer.plain_call(operator.getitem, items, place)
        if not isinstance(value, ArrayRow):
            return call
        view = rearranged(tracer.plain_call(operator.getitem, value, place))
        view.function, view.arguments = call.function, call.arguments
        return view

    return [tracer.emit(item(place)) for place in range(count)]
