"""A run is a stretch of known transforms that begins with a Pillow image, as one native chain."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from .. import _core
from .._dlpack import ELEMENT_TYPES, from_capsule
from .._facts import Facts, NotNative, never_fails
from .._interruptions import pass_on_interruption
from .._oracle import ask_torch
from .._plan import require_plain_torch
from .._program.pictures import Decoding, Form, ImageChain
from .._streams import claim_draws, global_stream, private_stream
from .._vision.chain import View, join
from .._vision.decoding import plan_decoding
from .._vision.known import KNOWN, require_known
from .._vision.move import Trait

FORMS = {"RGB": Form.RGB, "L": Form.GREY}
_PROBE = (5, 7)


class Workbench:
    """What one thread needs to apply runs."""

    def __init__(self, ring: _core.Ring | None = None) -> None:
        self.maker = _core.SampleMaker(ask_torch)
        self.ring = ring or _core.Ring()
        self.ring.keep_warm(4096)  # A batch's samples, whose pages would else be new each time.
        self.images = 0
        self.cache: _core.ImageCache | None = None


@dataclass(frozen=True)
class Run:
    facts: Facts
    length: int
    """How many transforms it stands for."""
    mode: str
    chain: ImageChain
    decoding: Decoding | None
    example: Any
    """What the conversions make of an image of the probe's size. It is one if there are none."""

    def _drawing(self, make: Callable[[_core.Stream], Any], bench: Workbench) -> Any:
        """If `make` returns None, the global generators stay as they are."""
        chain = self.chain
        stream = global_stream(chain.python_random) if chain.random else _NO_DRAWS
        result = make(stream)
        if result is not None and chain.random and not claim_draws(stream):
            result = make(private_stream(chain.python_random))
        bench.images += result is not None
        return result

    def on_image(self, image: Image.Image, bench: Workbench) -> Any:
        """None, having drawn nothing, if stock's transforms have to do it."""
        if 0 in image.size or max(image.size) > _core.LONGEST_SIDE:
            return None

        def crop(box: tuple[int, int, int, int]) -> bytes:
            part = image if box == (0, 0, *image.size) else image._new(image.im.crop(box))
            return part.tobytes("raw", "RGBX" if self.mode == "RGB" else "L")

        def make(stream: _core.Stream) -> Any:
            maker, whole = bench.maker, (image.height, image.width)
            size = maker.from_pixels(self.chain.native, stream, whole, crop)
            # Stock might return the very image that it gets.
            if size is None or (not torch.is_tensor(self.example) and maker.changed_nothing()):
                return None
            return self._result(size, bench, image.info)

        return self._drawing(make, bench)

    def on_file(self, path: Any, bench: Workbench, contents: bytes | None = None) -> Any:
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
                pass_on_interruption(error)
                return None
        chain, limits = self.chain.native, decoding.limits()

        def make(stream: _core.Stream) -> Any:
            if contents is None:
                size = bench.maker.from_file(chain, stream, path, limits, bench.cache)
            else:
                cache = bench.cache if path else None
                size = bench.maker.from_bytes(chain, stream, contents, limits, cache)
            return None if size is None else self._result(size, bench, info)

        return self._drawing(make, bench)

    def _result(self, size: tuple[int, int], bench: Workbench, info: dict[Any, Any]) -> Any:
        height, width = size
        chain, example = self.chain, self.example
        ((channels, dtype),) = chain.kinds
        result: Any
        if not torch.is_tensor(example):
            if "transparency" in info:  # Conversions change it.
                return None
            raw = "RGBX" if channels == 3 else "L"
            pixels = bench.maker.pixels(chain.native)
            result = Image.frombytes(example.mode, (width, height), pixels, "raw", raw)
            result.info = info.copy() if bench.maker.keeps_metadata() else {}
        elif 1 in size:  # Stock's strides follow other rules there.
            return None
        else:
            capsule = bench.maker.tensor(chain.native, ELEMENT_TYPES[dtype], bench.ring)
            result = from_capsule(capsule)
            rows, columns = _PROBE
            scaled = {
                columns: width,
                columns * channels: width * channels,
                rows * columns: height * width,
            }
            strides = tuple(scaled.get(stride, stride) for stride in example.stride())
            if strides != result.stride():
                result = torch.empty_strided(result.shape, strides, dtype=dtype).copy_(result)
            if type(example) is not torch.Tensor:
                result = tv_tensors.Image(result)
        return result


_NO_DRAWS = _core.Stream(0)


@never_fails
def _plan(steps: Sequence[Any], mode: str) -> Run:
    facts = Facts()
    require_plain_torch(facts)
    for step in steps:
        require_known(facts, step)
    view = View(facts, steps, FORMS[mode])
    pairs = list(zip(steps, view.moves, strict=True))
    conversions = [step for step, move in pairs if move is None]
    # A crop or a flip alone is no faster than in Pillow.
    if Trait.ON_TENSOR in view.traits or not (conversions or Trait.COMPUTES in view.traits):
        raise NotNative("it is not worth a run")
    if not conversions and Trait.PADS in view.traits:
        raise NotNative("an image loses its metadata if it is padded, even by nothing")
    chain = join([view], [(move.native, [0]) for _, move in pairs if move is not None])
    # Not the view's channels, since Normalize can broadcast one to three.
    set_to = [move.channels for move in view.moves if move is not None and move.channels]
    example = Image.new({1: "L", 3: "RGB"}[set_to[-1]] if set_to else mode, _PROBE[::-1])
    for step in conversions:
        example = step(example)
    if conversions and type(example) not in (torch.Tensor, tv_tensors.Image):
        raise NotNative("it ends in an unknown type")
    try:
        decoding = plan_decoding(facts) if mode == "RGB" else None
    except NotNative:
        decoding = None
    return Run(facts, len(steps), mode, chain, decoding, example)


def longest_run(steps: Sequence[Any], mode: str) -> Run | None:
    """From the first of the steps on."""
    count = next((at for at, step in enumerate(steps) if type(step) not in KNOWN), len(steps))
    for length in range(count, 0, -1):
        try:
            return _plan(steps[:length], mode)
        except NotNative:
            continue
    return None
