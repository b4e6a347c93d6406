"""The insides of Pillow's images. It may be imported only where Pillow is installed.

An image's pixels are in its core, an object of Pillow's C library that the attribute `im` gives.
"""

from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

from PIL import Image, ImageOps

from .features import Feature, expect

C_LIBRARY: Any = Image.core
CORE_TYPE: type = type(C_LIBRARY.new("L", (1, 1)))
TRANSFORM = "transform2" if hasattr(CORE_TYPE, "transform2") else "transform"
_IS_PROPERTY = isinstance(vars(Image.Image).get("im"), property)  # Since Pillow 11.
CORE_KEY = "_im" if _IS_PROPERTY else "im"
"""Under which an image's `__dict__` holds the core."""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if type(constant) is CodeType else ()


def _codes(function: Any) -> Iterable[CodeType]:
    """None if it is the user's replacement."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return _nested(function.__code__) if module.startswith("PIL.") else ()


def _of_methods(names: str) -> set[CodeType]:
    return {code for name in names.split() for code in _codes(vars(Image.Image).get(name))}


# These functions use a core only by its methods, or by `blend` and `merge` of the C library.
PASS_CORES_ON = _of_methods("paste _Image__transformer histogram")
"""They give a core to a method of another."""
COMPUTE_ON_CORES = _of_methods("resize reduce filter convert")
USE_CORES = _of_methods("load copy crop transpose point split getchannel thumbnail getpalette")
USE_CORES |= {*_codes(Image.blend), *_codes(Image.merge), *_codes(ImageOps.exif_transpose)}
USE_CORES.update(_codes(vars(Image).get("isImageType")))  # `paste` called it before Pillow 11.
MAKE_NEW, APPLY_FILTER = set(_codes(Image.new)), _of_methods("filter")


def core_over(memory: object, mode: str, size: tuple[int, int], stride: int = 0) -> Any:
    """It has 4 bytes for a pixel of three channels."""
    return C_LIBRARY.map_buffer(memory, size, "raw", 0, (mode, stride, 1))


def copier_of(core: Any) -> Callable[[memoryview, int], None]:
    """The function writes the pixels to rows of that stride."""
    box = 0, 0, *core.size
    return lambda memory, stride: core_over(memory, core.mode, core.size, stride).paste(core, box)


def image_of(core: Any) -> Image.Image:
    return Image.Image()._new(core)


@Feature
def Pillow_image() -> None:
    image = image_of(core_over(b"\1\2\3\0", "RGB", (1, 1)).copy())
    expect(type(vars(image).get(CORE_KEY)) is CORE_TYPE and image.tobytes() == b"\1\2\3", "core")
    copier_of(image.im)(memoryview(row := bytearray(8)), 8)
    expect(row[:3] == b"\1\2\3", "copy")
