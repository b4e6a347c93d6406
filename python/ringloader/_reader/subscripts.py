"""`container[key]`, and unpacking."""

import operator
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._facts import MISSING, Unproved, name_of
from .._original import require_tensor_method
from .._program.arrays import ArraySource, Taken, Window, require_ordinary
from .._program.frozen import selects_by_place
from .._program.layout import Layout
from .._program.lists import Picked
from .._program.nodes import Node, Run
from .._program.numeric import rearranged
from .._program.pictures import Picture
from .._program.values import ARRAYS, address_of, is_integer, shape_of
from .frames import Part, as_part, subscript_part
from .symbols import BuiltDict, BuiltList, Iteration, is_immutable

if TYPE_CHECKING:
    from .reader import Reader

CONTAINERS = (list, tuple, range, dict)


def _is_basic(part: Any) -> bool:
    """Whether it selects by place alone, and gives a view."""
    if type(part) is slice:
        return {type(part.start), type(part.stop), type(part.step)} <= {int, type(None)}
    return type(part) in (int, EllipsisType, type(None))


def _parts(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def subscript(reader: "Reader", container: Any, key: Any) -> Any:
    kind = type(container)
    require_tensor_method(reader.facts, "__getitem__")
    if isinstance(container, Node):
        refine = rearranged if all(map(_is_basic, _parts(key))) else None
        return reader.apply(operator.getitem, container, key, refine=refine)
    if kind is Part:
        return subscript_part(reader, container, key)
    if kind in (*CONTAINERS, BuiltList, BuiltDict) and is_immutable(key):
        return _constant_item(reader, container, key)
    if kind in ARRAYS and all(map(_is_basic, _parts(key))):
        require_ordinary(reader.facts, container, reader.label_of(container))
        if not shape_of(view := reader.attempt(operator.getitem, container, key)):
            return reader.apply(operator.getitem, container, key)
        return reader.labelled(view, reader.label_of(container))
    if kind in (*CONTAINERS, *ARRAYS):
        return _from_source(reader, container, key)
    if reader.is_object(container):
        return reader.sample_of(container, key)
    return reader.apply(operator.getitem, container, key)


def _constant_item(reader: "Reader", container: Any, key: Any) -> Any:
    kind = type(container)
    if kind is dict:
        item = reader.facts.entry(container, key)
    elif kind is list and type(key) is int:
        item = reader.facts.item(container, key)
    elif kind is list:
        raise Unproved(f"slices all of {reader.label_of(container)}")
    else:
        item = reader.attempt(operator.getitem, container, key)
        if kind is BuiltList and type(key) is slice:
            return BuiltList(item)
    if item is MISSING:
        raise Unproved(f"reads the missing item {key!r} of {reader.label_of(container)}")
    return as_part(reader.labelled(item, f"{reader.label_of(container)}[{key!r}]"))


def _from_source(reader: "Reader", container: Any, key: Any) -> Node:
    source = reader.source(container)
    if not isinstance(lifted := reader.lift(key), Node):
        raise Unproved(f"reads the same part of {source.label} for each sample")
    call = reader.plain_call(operator.getitem, source, lifted)
    if isinstance(source, ArraySource):
        source.is_read_by_place &= selects_by_place(lifted.example)
        return reader.emit(_taken(call, source, _parts(key)) or call)
    return reader.emit(Picked(call, is_subscript=True))


def _taken(call: Node, source: ArraySource, parts: tuple[Any, ...]) -> Taken | None:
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

    def is_row(value: Any) -> bool:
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
    return Taken(call, source, layout, row, window)


class Unpacked(Node):
    """The items of a sequence, which have to be as many as the example's."""

    def __init__(self, call: Node) -> None:
        super().__init__(call.function, call.arguments, call.example)

    def listed(self, run: Run) -> list[Any]:
        items = list(map(tuple, run.unthawed(self.arguments[0])))
        return items if set(map(len, items)) == {len(self.example)} else super().listed(run)


def unpack(reader: "Reader", value: Any, count: int) -> list[Any]:
    if type(value) is list:
        value = reader.facts.contents(value)
    if type(value) is Iteration:
        value = tuple(value.items)
    if type(value) in (tuple, BuiltList, torch.Size):
        if len(value) != count:
            raise Unproved(f"unpacks {len(value)} values into {count}")
        return list(value)
    if not isinstance(value, Node) or isinstance(value, Picture):
        raise Unproved(f"unpacks a {name_of(value)}")

    def exactly(sequence: Any) -> tuple[Any, ...]:
        if len(items := tuple(sequence)) != count:
            raise ValueError(f"expected {count} values to unpack, but got {len(items)}")
        return items

    items = reader.apply(exactly, value, refine=Unpacked)

    def item(place: int) -> Node:
        call = reader.plain_call(operator.getitem, items, place)
        if not isinstance(value, Taken):
            return call
        view = rearranged(reader.plain_call(operator.getitem, value, place))
        view.function, view.arguments = call.function, call.arguments
        return view

    return [reader.emit(item(place)) for place in range(count)]


def holds_numbers(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.dtype.kind not in "OUS"
