"""The patch of Pillow's `load()`, which takes a file's bytes and leaves the decoding for later."""

import functools
import io
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image, ImageFile, JpegImagePlugin, MpoImagePlugin, PngImagePlugin, WebPImagePlugin

from ringloader import _core
from ringloader._compat import library_probes, pillow
from ringloader._compat.fallbacks import tolerating
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import require_attributes
from ringloader._runtime.errors import add_note, describe_location
from ringloader._runtime.reports import DECODED, DECODED_ELSEWHERE
from .core import Core, Pixels, refused
from .images import set_core
from .patches import Patch, standing_in
from .workspace import Workspace, here

LONGEST_FILE = 256 << 20
_CODECS = {
    JpegImagePlugin.JpegImageFile: "jpeg",
    MpoImagePlugin.MpoImageFile: "jpeg",
    PngImagePlugin.PngImageFile: "zip",
}
_PLUGINS: dict[int, Callable[[io.BytesIO], Image.Image]] = {  # By a file's first byte.
    0xFF: JpegImagePlugin.JpegImageFile,
    0x89: PngImagePlugin.PngImageFile,
    ord("R"): WebPImagePlugin.WebPImageFile,
}
_CHANNELS = {"L": 1, "RGB": 3}
_OPENED = "opened pixels"  # Under which `load_if_sound` hands them to `_load`.
_PLACEHOLDER = pillow.C_LIBRARY.new("L", (1, 1))  # So that Pillow allocates nothing.


@functools.cache
def _limits() -> _core.DecoderLimits:
    return _core.DecoderLimits(1 << 28, library_probes.native_formats(), [0, 1, 3])


class _Reader:
    """Takes the place of Pillow's decoder, so that Pillow reads on as it would have."""

    pulls_fd = False

    def __init__(self, mode: str, count: int, *rest: object) -> None:
        self._left = count

    def setimage(self, *arguments: object) -> None:
        pass

    cleanup = setimage

    def decode(self, data: bytes) -> tuple[int, int]:
        self._left -= len(data)
        return len(data) if self._left > 0 else -1, 0


def parsed(contents: bytes) -> Image.Image:
    """Of a file that our decoder has taken. It needs no `Image.open`, which users may replace."""
    return _PLUGINS[contents[0]](io.BytesIO(contents))


def _by_pillow(contents: bytes) -> Callable[[memoryview, int], None]:
    """For damage that shows only in the middle of the data."""
    workspace, here.workspace = here.workspace, None
    try:
        return pillow.copier_of(parsed(contents).convert("RGB").im)
    finally:
        here.workspace = workspace
        if workspace is not None:
            workspace.tally.update({DECODED: -1, DECODED_ELSEWHERE: 1})


def _contents_of(file: Any) -> bytes | None:
    """Only of one that is cheap to read twice, unlike a member of a compressed archive."""
    raw = file.raw if type(file) is io.BufferedReader else file
    if isinstance(raw, io.BytesIO | io.FileIO):
        with tolerating(OSError, ValueError):  # Pillow's own read will raise it.
            place = file.tell()
            try:
                if file.seek(0, io.SEEK_END) <= LONGEST_FILE and file.seek(0) == 0:
                    return file.read()  # type: ignore[no-any-return]
            finally:
                file.seek(place)
    return None


def contents_at(path: object, workspace: Workspace) -> bytes | None:
    start = time.perf_counter()
    contents = _core.read_file(path, LONGEST_FILE) if type(path) is str else None
    workspace.reading += time.perf_counter() - start
    return contents


def open_deferred(contents: bytes, workspace: Workspace) -> tuple[_core.DeferredImage, int] | None:
    """With the file's number of channels. None if Pillow has to decode it."""
    if (
        opened := _core.DeferredImage.open(contents, _limits(), workspace.cache, _by_pillow)
    ) is None:
        return None
    image, channels, is_decoded = opened
    workspace.hold(4 * image.size[0] * image.size[1] if is_decoded else len(contents))
    return image, channels


def _name_of(file: object) -> object:
    return file.name if type(file) is io.BufferedReader and type(file.raw) is io.FileIO else None


def _indices_of(contents: bytes, offset: int, workspace: Workspace) -> _core.DeferredImage | None:
    """Of a PNG with a palette, which is decoded as the grey PNG that has the same data."""
    if not (_core.is_plain_file(contents) and contents[offset - 4 : offset] == b"IDAT"):
        return None
    header = contents[12:25] + b"\0" + contents[26:29]
    grey = contents[:12] + header + zlib.crc32(header).to_bytes(4, "big") + contents[offset - 8 :]
    return opened[0] if (opened := open_deferred(grey, workspace)) else None


def _open(image: Any, workspace: Workspace) -> _core.DeferredImage | None:
    """If there are pixels, Pillow's `load` is left with nothing to decode."""
    if type(image) not in _CODECS:
        return None
    (codec, extent, offset, how), *others = image.tile
    raw_mode = how[0] if type(how) is tuple else how
    is_plain = _CODECS[type(image)] == codec and codec not in Image.DECODERS and not others
    is_whole = extent == (0, 0, *image.size) and not image.decoderconfig
    is_whole = is_whole and (codec != "jpeg" or offset == 0)  # Or it is a later picture of an MPO.
    has_palette = raw_mode == image.mode == "P" and "palette" not in refused
    if not (is_plain and is_whole and (has_palette or raw_mode == image.mode in _CHANNELS)):
        return None
    if vars(image).get(pillow.CORE_KEY) is not None:
        return None
    start = time.perf_counter()
    if (contents := _contents_of(image.fp)) is None:
        return None
    workspace.reading += time.perf_counter() - start
    if has_palette:
        pixels = _indices_of(contents, offset, workspace)
    else:
        opened = open_deferred(contents, workspace)
        pixels = opened[0] if opened and opened[1] in (0, _CHANNELS[image.mode]) else None
    if pixels is None or pixels.size != image.size:
        return None
    image.tile = [(__name__, extent, offset, (len(contents) if codec == "jpeg" else 0,))]
    if not has_palette:  # Pillow puts a palette into the core that it makes.
        vars(image)[pillow.CORE_KEY] = _PLACEHOLDER
    return pixels


def load_if_sound(image: Any) -> None:
    """Loads a JPEG before Pillow would, if that cannot fail."""
    is_waiting = type(image) is JpegImagePlugin.JpegImageFile and image.tile
    if is_waiting and (workspace := here.workspace) and (pixels := _open(image, workspace)):
        vars(image)[_OPENED] = pixels
        image.load()


@standing_in
def _load(original: Callable[[Any], object], image: Any) -> object:
    if not image.tile or (workspace := here.workspace) is None:
        return original(image)
    name = getattr(image, "filename", None) or _name_of(image.fp)
    workspace.note_path(name)
    pixels, core = vars(image).pop(_OPENED, None) or _open(image, workspace), None
    workspace.tally[DECODED if pixels else DECODED_ELSEWHERE] += 1
    try:
        access = original(image)
    except Exception as error:
        if isinstance(name, str | bytes):
            add_note(error, f"The file is {describe_location(name)}")
        raise
    finally:
        if pixels is not None:
            palette = vars(image)[pillow.CORE_KEY].crop((0, 0, 1, 1)) if image.mode == "P" else None
            set_core(image, core := Core(image.mode, pixels, palette))
    return access if core is None else Pixels(core, image.readonly)


def patches(guards: Guards) -> Iterator[Patch]:
    """Raises NotNative."""
    for plugin in _CODECS:
        require_attributes(guards, plugin, "load", "load_read", "load_prepare", "load_end")
    _limits()
    yield Patch(Image.DECODERS, __name__, lambda _: _Reader)
    yield Patch(ImageFile.ImageFile, "load", _load)
