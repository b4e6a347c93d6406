"""The reader's rules for the two methods in which torchvision's COCO datasets call pycocotools."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from PIL import Image
from torchvision.datasets import CocoCaptions, CocoDetection

from .. import _core
from .._facts import MISSING, NotNative, name_of
from .._original import defined_in_place, require_attributes
from .._program.lists import ListSource, require_plain
from .._program.nodes import Node, Run
from .._program.sources import Held
from .._reader.subscripts import subscript
from .._reader.symbols import Super

if TYPE_CHECKING:
    from .._reader.reader import Reader


class _DefaultDictSource(ListSource):
    """It is surveyed and copied by way of a plain dict."""

    def __init__(self, original: dict[Any, Any], label: str) -> None:
        super().__init__({}, label)
        self._original = original

    def _renew(self) -> None:
        self._container.clear()
        self._container.update(self._original)

    def live(self) -> Held:
        return Held(self._original)

    def check(self) -> None:
        self._renew()
        super().check()

    def equals(self, held: Any, gatherer: _core.Gatherer) -> bool:
        self._renew()
        return super().equals(held, gatherer)


class _Annotations(Node):
    is_ragged = True

    def listed(self, run: Run) -> list[Any]:
        items = super().listed(run)
        if not run.data.is_snapshot:
            require_plain(items)
        return items


def _index_of(reader: "Reader", dataset: Any, image_id: Any) -> Any:
    """The dataset's COCO object, once its methods are known to be pycocotools' own."""
    coco, facts = reader.attribute(dataset, "coco"), reader.facts
    cls = facts.type_of(coco)
    if (cls.__module__, cls.__name__) != ("pycocotools.coco", "COCO"):
        raise NotNative(f"{name_of(dataset)}.coco is a {name_of(coco)} of {cls.__module__}")
    for name in ("loadImgs", "getAnnIds", "loadAnns"):
        method = facts.attribute(cls, name)
        is_own = hasattr(method, "__globals__") and defined_in_place(cls, name, method)
        if not is_own or facts.own(coco, name) is not MISSING:
            raise NotNative(f"COCO.{name} has been replaced")
    if not isinstance(image_id, Node) or type(image_id.example) is not int:
        raise NotNative(f"{name_of(dataset)} has ids that are not integers")
    image_id.fix_type()
    return coco


def _table(reader: "Reader", coco: Any, name: str, kind: type = dict) -> Any:
    if type(table := reader.attribute(coco, name)) is not kind:
        raise NotNative(f"COCO.{name} is a {name_of(table)}")
    return table


def _load_image(reader: "Reader", dataset: Any, image_id: Any) -> Any:
    record = subscript(
        reader, _table(reader, _index_of(reader, dataset, image_id), "imgs"), image_id
    )
    parts = [reader.attribute(dataset, "root"), subscript(reader, record, "file_name")]
    opened = reader.call(Image.open, [reader.call(os.path.join, parts, {})], {})
    return reader.call(reader.attribute(opened, "convert"), ["RGB"], {})


def _annotations_of(by_image: Any, by_id: Any, image_id: int) -> list[Any]:
    return [by_id[annotation["id"]] for annotation in by_image.get(image_id, ())]


def _captions_of(annotations: list[Any]) -> list[Any]:
    return [annotation["caption"] for annotation in annotations]


def _ragged(reader: "Reader", function: Callable[..., Any], *arguments: Any) -> Node:
    call = reader.plain_call(function, *arguments)
    return reader.emit(_Annotations(call.function, call.arguments, call.example))


def _load_annotations(reader: "Reader", dataset: Any, image_id: Any) -> Node:
    coco = _index_of(reader, dataset, image_id)
    by_image = _table(reader, coco, "imgToAnns", defaultdict)
    source = reader.sources.add(
        id(by_image), lambda: _DefaultDictSource(by_image, "COCO.imgToAnns")
    )
    source.check()
    return _ragged(
        reader, _annotations_of, source, reader.source(_table(reader, coco, "anns")), image_id
    )


def _load_captions(reader: "Reader", dataset: Any, image_id: Any) -> Node:
    inherited = reader.attribute(Super(CocoCaptions, dataset), "_load_target")
    return _ragged(reader, _captions_of, reader.as_node(reader.call(inherited, [image_id], {})))


_RULES = {
    (CocoDetection, "_load_image"): _load_image,
    (CocoDetection, "_load_target"): _load_annotations,
    (CocoCaptions, "_load_target"): _load_captions,
}


def call(reader: "Reader", holder: type, name: str, arguments: list[Any]) -> Any:
    """MISSING if the method is one to be read."""
    if (holder, name) not in _RULES or len(arguments) != 2:
        return MISSING
    require_attributes(reader.facts, holder, name)
    return _RULES[holder, name](reader, *arguments)
