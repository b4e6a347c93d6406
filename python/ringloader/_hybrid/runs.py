"""A run is a stretch of known transforms that begins with a Pillow image, as one native chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from .. import _core, _dialect
from .._dlpack import ELEMENT_TYPES, from_capsule
from .._facts import Facts, NotNative, name_of, never_fails
from .._plan import require_plain_torch
from .._program.pictures import Decoding, Form, ImageChain
from .._vision.chain import KNOWN, plan_chain, require_known
from .._vision.decoding import plan_decoding
from .._vision.geometry import MOVES

FORMS = {"RGB": Form.RGB, "L": Form.GREY}
_RESAMPLING = ("Resize", "RandomResizedCrop")
_PROBE = (5, 7)


class Workbench:
    """What one thread needs to apply runs."""

    def __init__(self) -> None:
        self.maker = _core.SampleMaker()
        self.ring = _core.Ring()
        self.ring.keep_warm(4096)  # A batch's samples, whose pages would else be new each time.
        self.images = 0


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
    may_pass_through: bool
    """Whether stock's transforms return the very image that they get, if the size stays."""

    def _stream(self) -> _core.Stream:
        return _dialect.stream_of(torch.default_generator) if self.chain.random else _NO_DRAWS

    def on_image(self, image: Image.Image, bench: Workbench) -> Any:
        """None, having drawn nothing, if stock's transforms have to do it."""
        if 0 in image.size or max(image.size) > _core.LONGEST_SIDE:
            return None

        def crop(box: tuple[int, int, int, int]) -> bytes:
            part = image if box == (0, 0, *image.size) else image._new(image.im.crop(box))
            return part.tobytes("raw", "RGBX" if self.mode == "RGB" else "L")

        stream, whole = self._stream(), (image.height, image.width)
        size = bench.maker.from_pixels(self.chain.native, stream, whole, crop)
        if size is None or (self.may_pass_through and tuple(size) == whole):
            return None
        return self._result(size, stream, bench, image.info)

    def on_file(self, path: Any, bench: Workbench) -> Any:
        """Likewise, for what `Image.open(path).convert("RGB")` gives."""
        if (decoding := self.decoding) is None:
            return None
        info = {}
        formats = decoding.formats
        if not torch.is_tensor(self.example):  # The user's code may read the image's metadata.
            formats &= {_core.Format.jpeg}
            try:
                with Image.open(path) as opened:
                    info = opened.info
            except Exception:
                return None
        stream, chain = self._stream(), self.chain.native
        size = bench.maker.from_file(chain, stream, path, decoding.most_pixels, list(formats))
        return None if size is None else self._result(size, stream, bench, info)

    def _result(
        self, size: tuple[int, int], stream: _core.Stream, bench: Workbench, info: dict[Any, Any]
    ) -> Any:
        height, width = size
        chain, example = self.chain, self.example
        result: Any
        if not torch.is_tensor(example):
            raw = "RGBX" if self.mode == "RGB" else "L"
            pixels = bench.maker.pixels(chain.native)
            result = Image.frombytes(self.mode, (width, height), pixels, "raw", raw)
            result.info = info.copy()
        elif 1 in size:  # Stock's strides follow other rules there.
            return None
        else:
            capsule = bench.maker.tensor(chain.native, ELEMENT_TYPES[chain.dtype], bench.ring)
            result = from_capsule(capsule)
            channels, (rows, columns) = chain.channels, _PROBE
            scaled = {
                columns: width,
                columns * channels: width * channels,
                rows * columns: height * width,
            }
            strides = tuple(scaled.get(stride, stride) for stride in example.stride())
            if strides != result.stride():
                result = torch.empty_strided(result.shape, strides, dtype=chain.dtype).copy_(result)
            if type(example) is not torch.Tensor:
                result = tv_tensors.Image(result)
        if chain.random:
            _dialect.store_stream(stream, torch.default_generator)
        bench.images += 1
        return result


_NO_DRAWS = _core.Stream(0)


@never_fails
def _plan(steps: Sequence[Any], mode: str) -> Run:
    facts = Facts()
    require_plain_torch(facts)
    for step in steps:
        require_known(facts, step)
    names = list(map(name_of, steps))
    conversions = [step for step in steps if name_of(step) not in MOVES]
    # A move on a tensor gives a view, and a crop or a flip alone is no faster than in Pillow.
    is_in_order = list(steps[len(steps) - len(conversions) :]) == conversions
    if not is_in_order or not (conversions or set(names) & set(_RESAMPLING)):
        raise NotNative("it is not worth a run")
    if not conversions and any(name.endswith(("CenterCrop", "RandomCrop")) for name in names):
        raise NotNative("an image loses its metadata if it has to be padded")
    chain = plan_chain(facts, steps, FORMS[mode], may_end_in_image=True)
    example = Image.new(mode, _PROBE[::-1])
    for step in conversions:
        example = step(example)
    if conversions and type(example) not in (torch.Tensor, tv_tensors.Image):
        raise NotNative("it ends in an unknown type")
    try:
        decoding = plan_decoding(facts) if mode == "RGB" else None
    except NotNative:
        decoding = None
    may_pass_through = not conversions and "RandomResizedCrop" not in names
    return Run(facts, len(steps), mode, chain, decoding, example, may_pass_through)


def longest_run(steps: Sequence[Any], mode: str) -> Run | None:
    """From the first of the steps on."""
    count = next((at for at, step in enumerate(steps) if type(step) not in KNOWN), len(steps))
    for length in range(count, 0, -1):
        try:
            return _plan(steps[:length], mode)
        except NotNative:
            continue
    return None
