"""Compares a native transform with the installed torchvision's on small examples."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image

from ringloader import _core
from ringloader._compat import generators, library_probes
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.torch_math import ask_torch
from ringloader._plan.guards import Guards
from ringloader._plan.program.images import Form
from ringloader._runtime.own_draws import drawing_from
from ringloader._runtime.streams import seeded_stream
from .arguments import Arguments
from .image_state import ImageState
from .native_op import OpRule

_SIZE = (13, 18)


def _state_of(stream: _core.Stream) -> tuple[object, ...]:
    return stream.merged_into(generators.state_of(torch.Generator())), stream.python_state


def _verdicts(transform: Any, rule: OpRule, on_tensor: bool, channels: int) -> Iterator[bool]:
    """One for each comparison. There is none where the example has no native form."""
    form = Form.TENSOR if on_tensor else Form.RGB if channels == 3 else Form.GREY
    state = ImageState(form, (channels, *_SIZE))
    try:
        op = rule.plan(Arguments(Guards(), transform), state)
    except NotNative:
        return
    state.set_channels(op.channels or channels)
    chain = _core.Chain([(op.native, [0])], [state.table()[0]])
    pixels = library_probes.noise(*_SIZE)[..., :channels] // 2 + 40  # So that contrast can grow.
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    image = tensor if on_tensor else Image.fromarray(pixels.squeeze())
    rgb, stream = pixels.repeat(3 // channels, axis=2).tobytes(), seeded_stream(0, True)
    for _ in range(rule.repeats):
        before = stream.copy()
        try:
            planes, *size = chain.apply(rgb, _SIZE, stream, ask_torch)
        except _core.DegenerateImage:  # Such an image is left to torchvision.
            continue
        with drawing_from(before, True) as now:
            result, their_stream = transform(image), now()
        theirs = result.numpy() if on_tensor else np.atleast_3d(result).transpose(2, 0, 1)
        ours = np.frombuffer(planes, np.uint8).reshape(-1, *size)
        yield np.array_equal(ours, theirs) and _state_of(stream) == _state_of(their_stream)


@functools.lru_cache(256)
def _flaw(
    cls: type, rule: OpRule, on_tensor: bool, channels: int, functions: frozenset[object]
) -> str | None:
    examples = (cls(**example) for example in rule.examples)
    verdicts = [v for example in examples for v in _verdicts(example, rule, on_tensor, channels)]
    if not verdicts:
        return "could not be compared with"
    return None if all(verdicts) else "differs from"


def require_agreement(
    cls: type, rule: OpRule, on_tensor: bool, channels: int, functions: frozenset[object]
) -> None:
    """The verdict is kept for as long as the libraries consist of the same `functions`."""
    if flaw := _flaw(cls, rule, on_tensor, channels, functions):
        raise NotNative(
            f"{cls.__name__} of torchvision {torchvision.__version__}, with Pillow "
            f"{Image.__version__}, {flaw} the native one"
        )
