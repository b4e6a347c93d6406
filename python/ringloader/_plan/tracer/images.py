"""The tracer's rules for Pillow and torchvision: where images begin, and how they go on."""

import inspect
from dataclasses import replace

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from ringloader._compat.fallbacks import NotNative, Unproved
from ringloader._compat.vision import FROM_ARRAY, ClassificationPreset
from ringloader._plan.guards import name_of
from ringloader._plan.patch_detection import require_attributes, require_function
from ringloader._plan.program.images import Call, Form, ImageNode, Origin, TensorDecoder, Turn
from ringloader._plan.program.nodes import Node
from ringloader._plan.program.numeric import rearranged
from ringloader._plan.program.values import NUMPY_ARRAYS, PATHS, dtype_of, shape_of
from ringloader._plan.vision.arguments import Arguments
from ringloader._plan.vision.decoding import storage_of
from ringloader._plan.vision.geometry import GEOMETRY
from ringloader._plan.vision.image_state import CONVERSIONS
from ringloader._plan.vision.known import children_of, require_known, require_own_code
from ringloader._storage.opener import Opener
from ringloader._storage.storage import Storage
from .symbols import Method, Value, library_name
from .tracing import Args, Kwargs, Tracing

_OPENERS = {
    "PIL.Image.open": Form.OPENED,
    "torchvision.datasets.folder.pil_loader": Form.RGB,
    "torchvision.datasets.folder.default_loader": Form.RGB,
}
_DECODERS = ("torchvision.io.image.decode_image", "torchvision.io.image.read_image")


def call(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> Value:
    name = library_name(function)
    if type(function) is Method:
        return _convert(tracer, function.owner, [*arguments, *keywords.values()], keywords)
    if type(function) is Opener:
        if keywords or len(arguments) != 1 or type(arguments[0]) is ImageNode:
            raise Unproved("calls the dataset's loader with something other than a path")
        path, storage = tracer.as_node(arguments[0]), storage_of(tracer.guards, function)
        return _open(tracer, function, path, Form.RGB, storage)
    if name == "PIL.ImageOps.exif_transpose":
        return _turn(tracer, function, arguments, keywords)
    if name.startswith(("PIL.", "torchvision.")):
        if name not in (*_OPENERS, *FROM_ARRAY, *_DECODERS) or not arguments:
            raise Unproved(f"calls {name}")
        require_function(tracer.guards, function, name)
        first, *options = *arguments, *keywords.values()
        if not isinstance(first, Node) or isinstance(first, ImageNode):
            raise Unproved(f"calls {name_of(function)} on something other than the sample")
        if name in FROM_ARRAY and set(keywords) <= {"mode"} and len(options) <= 1:
            return _from_array(tracer, function, first, options)
        if name in _OPENERS and not options:
            return _open(tracer, function, first, _OPENERS[name])
        if name in _DECODERS:
            given = tracer.attempt(lambda: inspect.signature(function).bind(*arguments, **keywords))
            given.apply_defaults()
            return _decode(tracer, function, *given.args)
        raise Unproved(f"calls {name_of(function)} with options")
    if len(arguments) != 1 or keywords:
        raise NotNative(f"the transform {name_of(function)} gets more than one argument")
    return _transform(tracer, function, arguments[0])


def _open(
    tracer: Tracing, function: Value, path: Node, form: Form, storage: Storage | None = None
) -> Node:
    if type(path.example) not in PATHS:
        raise Unproved(f"opens a {name_of(path.example)}, not a path")
    backend = tracer.guards.result(torchvision.get_image_backend)
    if name_of(function) == "default_loader" and backend != "PIL":
        raise NotNative("torchvision's image backend is not Pillow")
    origin = Origin(path, path, True, form, storage=storage)
    return tracer.emit(ImageNode(Node(function, (path,), None), [origin]))


def _decode(tracer: Tracing, function: Value, path: Node, mode: object, turns: object) -> Node:
    modes = torchvision.io.ImageReadMode
    if type(turns) is not bool:
        raise Unproved("decodes with an apply_exif_orientation that is not a plain True or False")
    if type(path.example) not in PATHS:
        raise Unproved(f"decodes a {name_of(path.example)}, not a path")
    known = modes.__members__.get(mode.upper()) if type(mode) is str else mode
    if known is modes.UNCHANGED:  # The transforms have to suit the first file.
        channels = len(tracer.attempt(function, path.example))
    else:
        channels = 3 if known is modes.RGB else 1 if known is modes.GRAY else 0
    if channels not in (1, 3):
        raise Unproved("decodes an image that has neither 1 nor 3 channels")
    decoder = TensorDecoder(known, known is modes.UNCHANGED)
    turn = Turn.AS_CONVERTED if turns else Turn.NEVER
    origin = Origin(path, path, True, Form.TENSOR, (channels, 1, 1), decoder=decoder, turn=turn)
    return tracer.emit(ImageNode(Node(function, (path, known, turns), None), [origin]))


def _turn(tracer: Tracing, function: Value, arguments: Args, keywords: Kwargs) -> Node:
    image = arguments[0] if len(arguments) == 1 else None
    is_in_place = any(name != "in_place" or value is not False for name, value in keywords.items())
    if not isinstance(image, ImageNode) or is_in_place:
        raise Unproved("calls exif_transpose with something other than just an image")
    if any(
        o.calls or o.decoder or not o.is_file or o.turn is not Turn.NEVER for o in image.origins
    ):
        raise Unproved("calls exif_transpose on an image that has not just been opened")
    require_function(tracer.guards, function, "ImageOps.exif_transpose")
    origins = [
        replace(origin, turn=Turn.AS_OPENED if origin.form is Form.OPENED else Turn.AS_CONVERTED)
        for origin in image.origins
    ]
    return tracer.emit(ImageNode(Node(function, (image,), None), origins))


def _may_become_rgb(origin: Origin) -> bool:
    """Whether converting it now is the same as converting it at the start."""
    only_moved = all(name_of(call.transform) in GEOMETRY for call in origin.calls)
    is_fresh = origin.form in (Form.OPENED, Form.GREY) and not origin.calls
    return is_fresh or (origin.form is Form.RGB and only_moved)


def _convert(tracer: Tracing, image: ImageNode, options: Args, named: Kwargs) -> Node:
    fresh = all(_may_become_rgb(origin) for origin in image.origins)
    is_rgb = len(options) == 1 and type(options[0]) is str and options[0] == "RGB"
    if not fresh or not is_rgb or not set(named) <= {"mode"}:
        raise Unproved('converts an image otherwise than by convert("RGB") at the start')
    require_attributes(tracer.guards, Image.Image, "convert")
    origins = [replace(origin, form=Form.RGB) for origin in image.origins]
    return tracer.emit(ImageNode(Node(lambda image: image.convert("RGB"), (image,), None), origins))


def _by_height_width_channel(pixels: Node) -> Node:
    """Not a step of the program: only the core needs it."""
    example = pixels.example
    is_tensor, shape = type(example) is torch.Tensor, shape_of(example)

    def arrange(value: Value) -> Value:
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


def _from_array(tracer: Tracing, function: Value, pixels: Node, modes: list[Value]) -> Node:
    arranged, shape = _by_height_width_channel(pixels), shape_of(pixels.example)
    mode, form = ("L", Form.GREY) if len(shape) == 2 else ("RGB", Form.RGB)
    fits = type(pixels.example) in NUMPY_ARRAYS and shape[2:] in ((), (3,))
    if not fits or not all(type(given) is str and given == mode for given in modes):
        raise Unproved("makes an image that is neither plain grey nor plain RGB")
    tracer.attempt(function, np.zeros((2, 2, *shape[2:]), np.uint8), *modes)
    call = Node(function, (pixels, *modes), None)
    return tracer.emit(ImageNode(call, [Origin(pixels, arranged, False, form)]))


def _steps_of_preset(tracer: Tracing, preset: object) -> tuple[object, ...]:
    """What the transform of a classification model's weights does to a Pillow image."""
    require_own_code(tracer.guards, preset)
    read = Arguments(tracer.guards, preset).read

    def steps() -> tuple[Value, ...]:
        resize = v1.Resize(read("resize_size"), read("interpolation"), antialias=read("antialias"))
        floats = v1.PILToTensor(), v1.ConvertImageDtype(torch.float)
        normalize = v1.Normalize(read("mean"), read("std"))
        return resize, v1.CenterCrop(read("crop_size")), *floats, normalize

    return tracer.attempt(steps)


def _is_pillows(origin: Origin) -> bool:
    is_converted = any(name_of(call.transform) in CONVERSIONS for call in origin.calls)
    return origin.form in (Form.GREY, Form.RGB) and not is_converted


def _transform(tracer: Tracing, transform: Value, value: Value) -> object:
    guards, kind = tracer.guards, type(transform)
    is_preset = kind is ClassificationPreset and isinstance(value, ImageNode)
    is_preset = is_preset and all(map(_is_pillows, value.origins))
    children = _steps_of_preset(tracer, transform) if is_preset else children_of(guards, transform)
    if children is not None:
        for child in children:
            value = tracer.call(child, [value], {})
        return value
    is_v2_lambda = kind is getattr(v2, "Lambda", None)
    if kind is v1.Lambda or (is_v2_lambda and isinstance(value, ImageNode)):
        require_own_code(guards, transform)
        if is_v2_lambda and guards.field(transform, "types") != (object,):
            raise NotNative("a Lambda applies only to some types")
        try:
            return tracer.call(guards.field(transform, "lambd"), [value], {})
        except Unproved as gap:
            raise NotNative(f"a Lambda {gap}") from None

    require_known(guards, transform)
    if isinstance(value, ImageNode):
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
    return tracer.emit(ImageNode(Node(transform, (value,), None), origins))
