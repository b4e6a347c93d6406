"""A fused chain: known transforms in a row, from a Pillow image on, as one native call."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, never_fails, note_fallback
from ringloader._compat.tensors import ELEMENT_TYPES, from_capsule
from ringloader._compat.torch_math import ask_torch
from ringloader._compat.vision import Pillow, crop_quietly
from ringloader._plan.guards import Guards
from ringloader._plan.planner import require_plain_torch
from ringloader._plan.program.images import Decoding, Form, ImageChain
from ringloader._plan.vision.chain import View, join
from ringloader._plan.vision.decoding import plan_decoding
from ringloader._plan.vision.image_state import ImageState
from ringloader._plan.vision.known import KNOWN, require_known
from ringloader._plan.vision.native_op import Trait
from ringloader._runtime.errors import FilePath
from ringloader._runtime.streams import claim_draws, global_stream, private_stream

FORMS = {"RGB": Form.RGB, "L": Form.GREY}
_PROBE = (5, 7)


class Workspace:
    """What one thread needs to apply fused chains."""

    def __init__(self, ring: _core.Ring | None = None) -> None:
        self.maker = _core.SampleMaker(ask_torch)
        self.ring = ring or _core.Ring()
        self.ring.keep_warm(4096)  # A batch's samples, whose pages would else be new each time.
        self.images = 0
        self.cache: _core.ImageCache | None = None


@dataclass(frozen=True)
class FusedChain:
    guards: Guards
    length: int  # How many transforms it stands for.
    mode: str
    chain: ImageChain
    decoding: Decoding | None
    example: Any
    """What the conversions make of an image of the probe's size. It is one if there are none."""

    def _drawing(self, make: Callable[[_core.Stream], Any], workspace: Workspace) -> object:
        """If `make` returns None, the global generators stay as they are."""
        chain = self.chain
        stream = global_stream(chain.python_random) if chain.random else _NO_DRAWS
        result = make(stream)
        if result is not None and chain.random and not claim_draws(stream):
            result = make(private_stream(chain.python_random))
        workspace.images += result is not None
        return result

    def on_image(self, image: Image.Image, workspace: Workspace) -> object:
        """None, having drawn nothing, if stock's transforms have to do it."""
        if 0 in image.size or max(image.size) > _core.LONGEST_SIDE:
            return None

        def crop(box: tuple[int, int, int, int]) -> bytes:
            part = image if box == (0, 0, *image.size) else crop_quietly(image, box)
            return part.tobytes("raw", "RGBX" if self.mode == "RGB" else "L")

        def make(stream: _core.Stream) -> Any:
            maker, whole = workspace.maker, (image.height, image.width)
            size = maker.from_pixels(self.chain.native, stream, whole, crop)
            # Stock might return the very image that it gets.
            if size is None or (not torch.is_tensor(self.example) and maker.changed_nothing()):
                return None
            return self._result(size, workspace, image.info)

        return self._drawing(make, workspace)

    def on_file(
        self, path: FilePath, workspace: Workspace, contents: bytes | None = None
    ) -> object:
        """Likewise, for `Image.open(path).convert("RGB")`. It may have come as `contents`."""
        if (decoding := self.decoding) is None:
            return None
        info = {}
        if not torch.is_tensor(self.example):  # The user's code may read the image's metadata.
            decoding = replace(decoding, formats=decoding.formats & {_core.Format.jpeg})
            try:
                with Image.open(path if contents is None else io.BytesIO(contents)) as opened:
                    info = opened.info
            except Exception as error:  # Pillow raises it again, when stock's code opens the file.
                note_fallback(error)
                return None
        chain, limits = self.chain.native, decoding.limits()

        def make(stream: _core.Stream) -> Any:
            if contents is None:
                size = workspace.maker.from_file(chain, stream, path, limits, workspace.cache)
            else:
                cache = workspace.cache if path else None
                size = workspace.maker.from_bytes(chain, stream, contents, limits, cache)
            return None if size is None else self._result(size, workspace, info)

        return self._drawing(make, workspace)

    def _result(self, size: tuple[int, int], workspace: Workspace, info: dict[Any, Any]) -> object:
        height, width = size
        chain, example = self.chain, self.example
        ((channels, dtype),) = chain.kinds
        result: Any
        if not torch.is_tensor(example):
            if "transparency" in info:  # Conversions change it.
                return None
            raw = "RGBX" if channels == 3 else "L"
            pixels = workspace.maker.pixels(chain.native)
            result = Image.frombytes(example.mode, (width, height), pixels, "raw", raw)
            result.info = info.copy() if workspace.maker.keeps_metadata() else {}
        elif 1 in size:  # Stock's strides follow other rules there.
            return None
        else:
            capsule = workspace.maker.tensor(chain.native, ELEMENT_TYPES[dtype], workspace.ring)
            result = from_capsule(capsule)
            rows, columns = _PROBE
            scaled = {columns: width, columns * channels: width * channels}
            scaled[rows * columns] = height * width
            strides = tuple(scaled.get(stride, stride) for stride in example.stride())
            if strides != result.stride():
                result = torch.empty_strided(result.shape, strides, dtype=dtype).copy_(result)
            if type(example) is not torch.Tensor:
                result = tv_tensors.Image(result)
        return result


_NO_DRAWS = _core.Stream(0)


@never_fails
def _plan(steps: Sequence[Any], mode: str) -> FusedChain:
    guards = Guards()
    require_plain_torch(guards)
    Pillow.require()
    for step in steps:
        require_known(guards, step)
    view = View(guards, steps, ImageState(FORMS[mode], area=math.inf))
    pairs = list(zip(steps, view.ops, strict=True))
    conversions = [step for step, op in pairs if op is None]
    # A crop or a flip alone is no faster than in Pillow.
    if Trait.ON_TENSOR in view.traits or not (conversions or Trait.COMPUTES in view.traits):
        raise NotNative("it is not worth fusing")
    if not conversions and Trait.PADS in view.traits:
        raise NotNative("an image loses its metadata if it is padded, even by nothing")
    chain = join([view], [(op.native, [0]) for _, op in pairs if op is not None])
    # Not the view's channels, since Normalize can broadcast one to three.
    set_to = [op.channels for op in view.ops if op is not None and op.channels]
    example = Image.new({1: "L", 3: "RGB"}[set_to[-1]] if set_to else mode, _PROBE[::-1])
    for step in conversions:
        example = step(example)
    if conversions and type(example) not in (torch.Tensor, tv_tensors.Image):
        raise NotNative("it ends in an unknown type")
    try:
        decoding = plan_decoding(guards) if mode == "RGB" else None
    except NotNative:
        decoding = None
    return FusedChain(guards, len(steps), mode, chain, decoding, example)


def longest_chain(steps: Sequence[object], mode: str) -> FusedChain | None:
    """From the first of the steps on."""
    count = next((at for at, step in enumerate(steps) if type(step) not in KNOWN), len(steps))
    for length in range(count, 0, -1):
        try:
            return _plan(steps[:length], mode)
        except NotNative:
            continue
    return None
