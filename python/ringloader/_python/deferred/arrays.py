"""The patches of decoders that return arrays. Those cannot wait, but gain our decoder and cache."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import NotNative, tolerating
from ringloader._compat.orientation import torchvision_orientation, turned
from ringloader._plan.guards import Guards
from ringloader._runtime.reports import DECODED, DECODED_ELSEWHERE, IMAGES
from .files import LONGEST_FILE, contents_at
from .patches import Patch, standing_in
from .workspace import here

_UNCHANGED, _GREY, _BGR, _IGNORE_ORIENTATION, _RGB = -1, 0, 1, 128, 256  # OpenCV's flags.
_UNCHANGED_MODE, _RGB_MODE = 0, 3  # torchvision's.


class _Damaged(Exception):
    pass


def _give_up(contents: bytes) -> Any:
    raise _Damaged


def _formats_of(decode: Callable[[bytes], bytes]) -> list[_core.Format]:
    return [f for f in library_probes.formats_decoded_as(decode) if f is not _core.Format.webp]


def _limits(formats: list[_core.Format], *channels: int) -> _core.DecoderLimits:
    return _core.DecoderLimits(1 << 28, formats, channels)


def _decode(contents: Any, limits: _core.DecoderLimits, write: Callable[..., Any]) -> Any:
    """What `write(image, channels)` gives, or None if the library has to decode the file."""
    workspace, result = here.workspace, None
    assert workspace is not None
    with tolerating(_Damaged):
        opened = contents and _core.DeferredImage.open(contents, limits, workspace.cache, _give_up)
        result = write(*opened[:2]) if opened else None
    workspace.tally.update([DECODED_ELSEWHERE] if result is None else [DECODED, IMAGES])
    return result


def _contents_of_file(path: object) -> bytes | None:
    assert here.workspace is not None
    here.workspace.note_path(path)
    return contents_at(path, here.workspace)


def _contents_of_array(array: Any) -> object:
    is_bytes = type(array) is np.ndarray and array.dtype == np.uint8 and array.ndim == 1
    return array.data if is_bytes and array.flags.c_contiguous else None


def _write_array(flags: int, image: _core.DeferredImage, channels: int) -> NDArray[np.uint8]:
    depth = channels if flags in (_UNCHANGED, _GREY) else 3
    pixels = np.empty(image.size[::-1] if depth == 1 else (*image.size[::-1], 3), np.uint8)
    image.write_to(pixels.ctypes.data, depth, flags != _RGB)
    return pixels


@functools.cache
def _stand_ins_of_opencv(imdecode: Any) -> dict[str, Any]:
    def as_rgb(file: bytes) -> bytes:
        pixels = imdecode(np.frombuffer(file, np.uint8), _BGR)
        return b"" if pixels is None else bytes(pixels[..., ::-1].tobytes())

    usual = _limits(formats := _formats_of(as_rgb), 1, 3)
    limits = {_UNCHANGED: usual, _BGR: usual, _GREY: _limits(formats, 1)}
    if hasattr(sys.modules["cv2"], "IMREAD_COLOR_RGB"):
        limits[_RGB] = usual

    def decode(contents_of: Callable[[Any], Any], source: object, flags: object) -> object:
        if type(flags) is not int:
            return _decode(None, usual, _write_array)
        kind = flags if flags < 0 else flags & ~_IGNORE_ORIENTATION  # -1 has that bit too.
        contents = kind in limits and contents_of(source)
        is_known = contents and (flags & _IGNORE_ORIENTATION or _core.is_upright(contents))
        write = functools.partial(_write_array, kind)
        return _decode(is_known and contents, limits.get(kind, usual), write)

    def patch(contents_of: Callable[[Any], Any], *default: int) -> Any:
        def call(original: Any, *arguments: Any, **keywords: Any) -> Any:
            given, pixels = [*arguments, *keywords.values()], None
            given += default if len(given) == 1 else ()
            if here.workspace and arguments and len(given) == 2 and keywords.keys() <= {"flags"}:
                pixels = decode(contents_of, *given)
            return original(*arguments, **keywords) if pixels is None else pixels

        return standing_in(call)

    return {"imread": patch(_contents_of_file, _BGR), "imdecode": patch(_contents_of_array)}


def opencv_patches(guards: Guards) -> Iterator[Patch]:
    cv2 = sys.modules["cv2"]
    functions = {name: guards.attribute(cv2, name) for name in ("imread", "imdecode")}
    if any(name.startswith("OPENCV_IO_MAX_IMAGE") for name in os.environ):
        raise NotNative("OpenCV has limits of its own")
    if type(functions["imdecode"]) is BuiltinFunctionType:
        for name, stand_in in _stand_ins_of_opencv(functions["imdecode"]).items():
            if type(functions[name]) is BuiltinFunctionType:
                yield Patch(cv2, name, stand_in)


@functools.cache
def _limits_of_torchvision(operation: Any) -> _core.DecoderLimits:
    def decode(file: bytes) -> bytes:
        contents = torch.frombuffer(bytearray(file), dtype=torch.uint8)
        pixels = operation(contents, _UNCHANGED_MODE, False)
        is_interleaved = pixels.permute(1, 2, 0).is_contiguous()
        return bytes(pixels.permute(1, 2, 0).numpy().tobytes()) if is_interleaved else b""

    return _limits(_formats_of(decode), 1, 3)


def _orientation_of(contents: bytes) -> int | None:
    workspace, here.workspace = here.workspace, None  # The check decodes, too.
    try:
        with tolerating(NotNative):
            return torchvision_orientation.require().orientation_of(contents)
        return None
    finally:
        here.workspace = workspace


@standing_in
def _decode_image(original: Any, *arguments: Any, **keywords: Any) -> Any:
    if here.workspace is None or keywords or len(arguments) != 3:
        return original(*arguments, **keywords)
    data, mode, turns = arguments
    is_bytes = type(data) is torch.Tensor and data.dtype is torch.uint8 and data.ndim == 1
    is_known = is_bytes and data.is_cpu and data.is_contiguous() and len(data) <= LONGEST_FILE
    contents = _core.bytes_at(data.data_ptr(), len(data)) if is_known else b""
    orientation = _orientation_of(contents) if turns else 1
    if mode not in (_UNCHANGED_MODE, _RGB_MODE) or orientation is None:
        contents = b""

    def write(image: _core.DeferredImage, channels: int) -> torch.Tensor:
        depth = channels if mode == _UNCHANGED_MODE else 3
        pixels = torch.empty(*image.size[::-1], depth, dtype=torch.uint8, device="cpu")
        image.write_to(pixels.data_ptr(), depth, False)
        return turned(pixels.permute(2, 0, 1), orientation or 1)

    pixels = _decode(contents, _limits_of_torchvision(original), write)
    return original(*arguments) if pixels is None else pixels


def decode_image_patches(guards: Guards) -> Iterator[Patch]:
    """Of the operation behind `decode_image` and `read_image`, which users import by name."""
    operation = getattr(torch.ops.image, "decode_image", None)
    if type(operation).__module__.startswith("torch."):
        _limits_of_torchvision(operation)
        yield Patch(torch.ops.image, "decode_image", _decode_image)
