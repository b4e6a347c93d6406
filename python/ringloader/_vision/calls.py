"""The reader's rules for Pillow and torchvision: where pictures begin, and how they go on."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision import transforms as v1
from torchvision.io import ImageReadMode
from torchvision.transforms import _presets, v2

from .._facts import NotNative, Unproved, name_of
from .._original import require_attributes, require_function
from .._program.nodes import Node
from .._program.numeric import rearranged
from .._program.pictures import Call, Form, Origin, Picture, TensorDecoder
from .._program.values import NUMPY_ARRAYS, PATHS, dtype_of, shape_of
from .._reader.symbols import Method, library_name
from .._storage.opener import Opener, storage_of
from .._storage.storage import Storage
from .arguments import Arguments
from .canvas import CONVERSIONS
from .geometry import GEOMETRY
from .known import children_of, require_known, require_own_code

if TYPE_CHECKING:
    from .._reader.reader import Reader

_OPENERS = {
    "PIL.Image.open": Form.OPENED,
    "torchvision.datasets.folder.pil_loader": Form.RGB,
    "torchvision.datasets.folder.default_loader": Form.RGB,
}
_DECODERS = ("torchvision.io.image.decode_image", "torchvision.io.image.read_image")
_FROM_ARRAY = ("PIL.Image.fromarray", "torchvision.utils._Image_fromarray")


def call(reader: "Reader", function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    name = library_name(function)
    if type(function) is Method:
        return _convert(reader, function.owner, [*arguments, *keywords.values()], keywords)
    if type(function) is Opener:
        if keywords or len(arguments) != 1 or type(arguments[0]) is Picture:
            raise Unproved("calls the dataset's loader with something other than a path")
        path, storage = reader.as_node(arguments[0]), storage_of(reader.facts, function)
        return _open(reader, function, path, Form.RGB, storage)
    if name.startswith(("PIL.", "torchvision.")):
        if name not in (*_OPENERS, *_FROM_ARRAY, *_DECODERS) or not arguments:
            raise Unproved(f"calls {name}")
        require_function(reader.facts, function, name)
        first, *options = *arguments, *keywords.values()
        if not isinstance(first, Node) or isinstance(first, Picture):
            raise Unproved(f"calls {name_of(function)} on something other than the sample")
        if name in _FROM_ARRAY and set(keywords) <= {"mode"} and len(options) <= 1:
            return _from_array(reader, function, first, options)
        if name in _OPENERS and not options:
            return _open(reader, function, first, _OPENERS[name])
        if name in _DECODERS and set(keywords) <= {"mode"} and len(options) <= 1:
            return _decode(reader, function, first, *options)
        raise Unproved(f"calls {name_of(function)} with options")
    if len(arguments) != 1 or keywords:
        raise NotNative(f"the transform {name_of(function)} gets more than one argument")
    return _transform(reader, function, arguments[0])


def _open(
    reader: "Reader", function: Any, path: Node, form: Form, storage: Storage | None = None
) -> Node:
    if type(path.example) not in PATHS:
        raise Unproved(f"opens a {name_of(path.example)}, not a path")
    backend = reader.facts.result(torchvision.get_image_backend)
    if name_of(function) == "default_loader" and backend != "PIL":
        raise NotNative("torchvision's image backend is not Pillow")
    origin = Origin(path, path, True, form, storage=storage)
    return reader.emit(Picture(Node(function, (path,), None), [origin]))


def _decode(
    reader: "Reader", function: Any, path: Node, mode: Any = ImageReadMode.UNCHANGED
) -> Node:
    if type(path.example) not in PATHS:
        raise Unproved(f"decodes a {name_of(path.example)}, not a path")
    known = ImageReadMode.__members__.get(mode.upper()) if type(mode) is str else mode
    if known is ImageReadMode.UNCHANGED:  # The transforms have to suit the first file.
        channels = len(reader.attempt(function, path.example))
    else:
        channels = 3 if known is ImageReadMode.RGB else 1 if known is ImageReadMode.GRAY else 0
    if channels not in (1, 3):
        raise Unproved("decodes an image that has neither 1 nor 3 channels")
    decoder = TensorDecoder(known, known is ImageReadMode.UNCHANGED)
    origin = Origin(path, path, True, Form.TENSOR, (channels, 1, 1), decoder=decoder)
    return reader.emit(Picture(Node(function, (path, mode), None), [origin]))


def _may_become_rgb(origin: Origin) -> bool:
    """Whether converting it now is the same as converting it at the start."""
    only_moved = all(name_of(call.transform) in GEOMETRY for call in origin.calls)
    is_fresh = origin.form in (Form.OPENED, Form.GREY) and not origin.calls
    return is_fresh or (origin.form is Form.RGB and only_moved)


def _convert(reader: "Reader", picture: Picture, options: list[Any], named: dict[str, Any]) -> Node:
    fresh = all(_may_become_rgb(origin) for origin in picture.origins)
    is_rgb = len(options) == 1 and type(options[0]) is str and options[0] == "RGB"
    if not fresh or not is_rgb or not set(named) <= {"mode"}:
        raise Unproved('converts an image otherwise than by convert("RGB") at the start')
    require_attributes(reader.facts, Image.Image, "convert")
    origins = [replace(origin, form=Form.RGB) for origin in picture.origins]
    return reader.emit(Picture(Node(lambda image: image.convert("RGB"), (picture,), None), origins))


def _by_height_width_channel(pixels: Node) -> Node:
    """Not a step of the program: only the core needs it."""
    example = pixels.example
    is_tensor, shape = type(example) is torch.Tensor, shape_of(example)

    def arrange(value: Any) -> Any:
        if len(shape) == 2:
            return value[..., None]
        return value.permute(1, 2, 0) if is_tensor else value

    is_image = len(shape) in (2, 3) and 0 not in shape and dtype_of(example) is torch.uint8
    if not is_image or arrange(example).shape[2] not in (1, 3):
        raise NotNative(
            f"an image is a {name_of(example)} of shape {shape} and dtype {dtype_of(example)}, "
            "not uint8 with 1 or 3 channels"
        )
    return rearranged(Node(arrange, (pixels,), arrange(example)))


def _from_array(reader: "Reader", function: Any, pixels: Node, modes: list[Any]) -> Node:
    arranged, shape = _by_height_width_channel(pixels), shape_of(pixels.example)
    mode, form = ("L", Form.GREY) if len(shape) == 2 else ("RGB", Form.RGB)
    fits = type(pixels.example) in NUMPY_ARRAYS and shape[2:] in ((), (3,))
    if not fits or not all(type(given) is str and given == mode for given in modes):
        raise Unproved("makes an image that is neither plain grey nor plain RGB")
    reader.attempt(function, np.zeros((2, 2, *shape[2:]), np.uint8), *modes)
    call = Node(function, (pixels, *modes), None)
    return reader.emit(Picture(call, [Origin(pixels, arranged, False, form)]))


def _steps_of_preset(reader: "Reader", preset: Any) -> tuple[Any, ...]:
    """What the transform of a classification model's weights does to a Pillow image."""
    require_own_code(reader.facts, preset)
    read = Arguments(reader.facts, preset).read

    def steps() -> tuple[Any, ...]:
        resize = v1.Resize(read("resize_size"), read("interpolation"), antialias=read("antialias"))
        floats = v1.PILToTensor(), v1.ConvertImageDtype(torch.float)
        return (
            resize,
            v1.CenterCrop(read("crop_size")),
            *floats,
            v1.Normalize(read("mean"), read("std")),
        )

    return reader.attempt(steps)  # type: ignore[no-any-return]


def _is_pillows(origin: Origin) -> bool:
    is_converted = any(name_of(call.transform) in CONVERSIONS for call in origin.calls)
    return origin.form in (Form.GREY, Form.RGB) and not is_converted


def _transform(reader: "Reader", transform: Any, value: Any) -> Any:
    facts, kind = reader.facts, type(transform)
    is_preset = kind is _presets.ImageClassification and isinstance(value, Picture)
    is_preset = is_preset and all(map(_is_pillows, value.origins))
    children = _steps_of_preset(reader, transform) if is_preset else children_of(facts, transform)
    if children is not None:
        for child in children:
            value = reader.call(child, [value], {})
        return value
    if kind is v1.Lambda or (kind is v2.Lambda and isinstance(value, Picture)):
        require_own_code(facts, transform)
        if kind is v2.Lambda and facts.field(transform, "types") != (object,):
            raise NotNative("a Lambda applies only to some types")
        try:
            return reader.call(facts.field(transform, "lambd"), [value], {})
        except Unproved as gap:
            raise NotNative(f"a Lambda {gap}") from None

    require_known(facts, transform)
    if isinstance(value, Picture):
        origins = value.origins
    elif isinstance(value, Node):
        example = value.example
        form = Form.TENSOR if type(example) is torch.Tensor else Form.ARRAY
        origins = [Origin(value, _by_height_width_channel(value), False, form, shape_of(example))]
        if form is Form.ARRAY and min(example.strides) < 0:
            raise NotNative(f"{name_of(transform)} gets an array with negative strides")
    else:
        raise NotNative(f"{name_of(transform)} gets more than one image")
    call = Call(transform)
    origins = [replace(origin, calls=(*origin.calls, call)) for origin in origins]
    return reader.emit(Picture(Node(transform, (value,), None), origins))
