"""The patches that put deferred cores into Pillow's images, and render them for all who ask."""

import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from PIL import Image

from ringloader._compat import pillow
from ringloader._compat.pillow import CORE_KEY, CORE_TYPE
from ringloader._core import DeferredImage
from ringloader._runtime.reports import IMAGES
from . import core as cores
from .core import FEWEST_PIXELS, MODES, Core
from .patches import Patch, standing_in
from .workspace import here

# By id, since to hash a code object takes long.
_PASS_ON, _COMPUTE = {*map(id, pillow.PASS_CORES_ON)}, {*map(id, pillow.COMPUTE_ON_CORES)}
_NEW, _FILTER = {*map(id, pillow.MAKE_NEW)}, {*map(id, pillow.APPLY_FILTER)}
_TAKE_STAND_INS = {*map(id, pillow.USE_CORES), *_COMPUTE, *_PASS_ON}
_LONGEST_SIDE = 32767
_PILLOWS_OWN: Any = vars(Image.Image).get("im")


def _has_own_filter(frame: FrameType) -> bool:
    """The user's filter gets the core, and may do anything with it."""
    method = getattr(frame.f_locals.get("filter"), "filter", None)
    return getattr(method, "__module__", None) != "PIL.ImageFilter"


def _name_of(frame: FrameType) -> str:
    module = str(frame.f_globals.get("__name__"))
    return f"{module.removeprefix('PIL.')}.{frame.f_code.co_name}"


def _get_core(image: Image.Image) -> object:
    core, frame = image.__dict__.get(CORE_KEY), sys._getframe(1)
    caller = id(frame.f_code)
    is_welcome = caller in _TAKE_STAND_INS and here.workspace is not None
    if is_welcome and caller in _FILTER:
        is_welcome = not _has_own_filter(frame)
    if type(core) is Core:
        if is_welcome and core.image is not None:
            return core
        core = image.__dict__[CORE_KEY] = core.rendered(_name_of(frame))
    elif type(core) is not CORE_TYPE:
        return core if _PILLOWS_OWN is None else _PILLOWS_OWN.fget(image)
    if is_welcome and (caller in _PASS_ON or (caller in _COMPUTE and _is_large(core))):
        return Core.around(core)
    return core


def _is_large(core: Any) -> bool:
    return core.mode in MODES and len(core) >= FEWEST_PIXELS


def set_core(image: Image.Image, core: object) -> None:
    if type(core) is Core:
        if core.image is None or (workspace := here.workspace) is None:
            core = core.rendered(None)
        else:
            workspace.deferred.append(weakref.ref(image))
    image.__dict__[CORE_KEY] = core


_CORE = property(_get_core, set_core)


def _is_pillows(image: object) -> bool:
    return isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")


def deferred_core_of(image: Any) -> Core | None:
    """None unless this thread defers images, and this is one whose class is Pillow's."""
    if here.workspace is None or not _is_pillows(image):
        return None
    core = vars(image).get(CORE_KEY)
    if type(core) is not Core or core.image is None or core.colour is not None:
        return None
    return core if (core.mode, core.size) == (image.mode, image.size) else None


def pixels_of(image: Any, mode: str, most_copied: int) -> DeferredImage | None:
    """Of one of Pillow's own images in that mode, if they are loaded and not too many to copy."""
    if (core := deferred_core_of(image)) is not None:
        return core.deferred() if core.mode == mode else None
    real: Any = (
        vars(image).get(CORE_KEY)
        if _is_pillows(image) and not getattr(image, "tile", None)
        else None
    )
    is_real = type(real) is CORE_TYPE
    is_loaded = is_real and (real.mode, real.size) == (mode, image.size)
    if not is_loaded or image.mode != mode or not 0 < len(real) <= most_copied:
        return None
    if max(real.size) > _LONGEST_SIDE:
        return None
    if here.workspace is not None:
        here.workspace.hold(4 * len(real))
    return DeferredImage.from_pixels(real.size, mode == "L", pillow.copier_of(real))


def count_image() -> None:
    if (workspace := here.workspace) is not None:
        workspace.tally[IMAGES] += 1


@standing_in
def _tobytes(original: Callable[..., bytes], image: Image.Image, *rest: Any, **named: Any) -> bytes:
    """It is behind `np.asarray`, too."""
    if not (rest or named) and here.workspace is not None:
        image.load()
    if rest or named or (core := deferred_core_of(image)) is None:
        return original(image, *rest, **named)
    count_image()
    return core.deferred().to_bytes(core.bands)


def _for_new(step: Callable[..., object]) -> Any:
    """Other callers than `Image.new` go on to use the core in any way."""

    def call(original: Callable[..., object], *arguments: object) -> object:
        is_welcome = here.workspace is not None and id(sys._getframe(2).f_code) in _NEW
        return (step if is_welcome else original)(*arguments)

    return standing_in(call)


def _on_cores(step: Callable[..., object]) -> Any:
    return standing_in(lambda original, *given: (step if here.workspace else original)(*given))


def patches() -> Iterator[Patch]:
    """They work only together."""
    # A deferred core can outlast the others, as in a copy of an image's `__dict__`.
    yield Patch(Image.Image, "im", lambda _: _CORE, lasts=True)
    yield Patch(Image.Image, "tobytes", _tobytes)
    yield Patch(pillow.C_LIBRARY, "fill", _for_new(cores.fill))
    yield Patch(pillow.C_LIBRARY, "new", _for_new(cores.new))
    yield Patch(pillow.C_LIBRARY, "blend", _on_cores(cores.blend))
    yield Patch(pillow.C_LIBRARY, "merge", _on_cores(cores.merge))
