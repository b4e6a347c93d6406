"""The tracer's rules for the two methods in which torchvision's COCO datasets call pycocotools."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable

from PIL import Image
from torchvision.datasets import CocoCaptions, CocoDetection

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.vision import LOAD_IMAGE, LOAD_TARGET, torchvision_COCO
from ringloader._plan.guards import MISSING, name_of
from ringloader._plan.patch_detection import defined_in_place, require_attributes
from ringloader._plan.program.lists import ListSource, require_plain
from ringloader._plan.program.nodes import BatchValues, Node
from ringloader._plan.program.sources import Held
from .subscripts import subscript
from .symbols import Super, Value
from .tracing import Tracing


class _DefaultDictSource(ListSource):
    """It is surveyed and copied by way of a plain dict."""

    def __init__(self, original: dict[Value, Value], label: str) -> None:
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

    def equals(self, held: Value, gatherer: _core.Gatherer) -> bool:
        self._renew()
        return super().equals(held, gatherer)


class _Annotations(Node):
    is_ragged = True

    def listed(self, batch: BatchValues) -> list[Value]:
        items = super().listed(batch)
        if not batch.data.is_snapshot:
            require_plain(items)
        return items


def _index_of(tracer: Tracing, dataset: Value, image_id: Value) -> Value:
    """The dataset's COCO object, once its methods are known to be pycocotools' own."""
    coco, guards = tracer.attribute(dataset, "coco"), tracer.guards
    cls = guards.type_of(coco)
    if (cls.__module__, cls.__name__) != ("pycocotools.coco", "COCO"):
        raise NotNative(f"{name_of(dataset)}.coco is a {name_of(coco)} of {cls.__module__}")
    for name in ("loadImgs", "getAnnIds", "loadAnns"):
        method = guards.attribute(cls, name)
        is_own = hasattr(method, "__globals__") and defined_in_place(cls, name, method)
        if not is_own or guards.own(coco, name) is not MISSING:
            raise NotNative(f"COCO.{name} has been replaced")
    if not isinstance(image_id, Node) or type(image_id.example) is not int:
        raise NotNative(f"{name_of(dataset)} has ids that are not integers")
    image_id.fix_type()
    return coco


def _table(tracer: Tracing, coco: Value, name: str, kind: type = dict) -> Value:
    if type(table := tracer.attribute(coco, name)) is not kind:
        raise NotNative(f"COCO.{name} is a {name_of(table)}")
    return table


def _load_image(tracer: Tracing, dataset: Value, image_id: Value) -> object:
    images = _table(tracer, _index_of(tracer, dataset, image_id), "imgs")
    record = subscript(tracer, images, image_id)
    parts = [tracer.attribute(dataset, "root"), subscript(tracer, record, "file_name")]
    opened = tracer.call(Image.open, [tracer.call(os.path.join, parts, {})], {})
    return tracer.call(tracer.attribute(opened, "convert"), ["RGB"], {})


def _annotations_of(by_image: Value, by_id: Value, image_id: int) -> list[Value]:
    return [by_id[annotation["id"]] for annotation in by_image.get(image_id, ())]


def _captions_of(annotations: list[Value]) -> list[Value]:
    return [annotation["caption"] for annotation in annotations]


def _ragged(tracer: Tracing, function: Callable[..., Value], *arguments: Value) -> Node:
    call = tracer.plain_call(function, *arguments)
    return tracer.emit(_Annotations(call.function, call.arguments, call.example))


def _load_annotations(tracer: Tracing, dataset: Value, image_id: Value) -> Node:
    coco = _index_of(tracer, dataset, image_id)
    by_image = _table(tracer, coco, "imgToAnns", defaultdict)
    make = functools.partial(_DefaultDictSource, by_image, "COCO.imgToAnns")
    source = tracer.sources.add(id(by_image), make)
    source.check()
    by_id = tracer.source(_table(tracer, coco, "anns"))
    return _ragged(tracer, _annotations_of, source, by_id, image_id)


def _load_captions(tracer: Tracing, dataset: Value, image_id: Value) -> Node:
    inherited = tracer.attribute(Super(CocoCaptions, dataset), LOAD_TARGET)
    return _ragged(tracer, _captions_of, tracer.as_node(tracer.call(inherited, [image_id], {})))


_RULES = {
    (CocoDetection, LOAD_IMAGE): _load_image,
    (CocoDetection, LOAD_TARGET): _load_annotations,
    (CocoCaptions, LOAD_TARGET): _load_captions,
}


def call(tracer: Tracing, holder: type, name: str, arguments: list[Value]) -> Value:
    """MISSING if the method is one to be read."""
    if (holder, name) not in _RULES or len(arguments) != 2:
        return MISSING
    torchvision_COCO.require()
    require_attributes(tracer.guards, holder, name)
    return _RULES[holder, name](tracer, *arguments)
