"""Answers the core's queries about results whose last bits only torch knows."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ringloader import _core
from .fallbacks import tolerating
from .torch_settings import convolution_settings

_CPU = torch.device("cpu")
_TILE = 8
_MOST_PIXELS_PROBED_ONE_BY_ONE = 1 << 16
_verdicts: dict[object, bool] = {}


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Some of torch's roundings depend on their number, which is 1 in stock's workers."""
    if (before := torch.get_num_threads()) == count:
        yield
        return
    try:
        torch.set_num_threads(count)
        yield
    finally:
        torch.set_num_threads(before)


def _sums_in_order(kernel: Sequence[int], shape: Sequence[int]) -> bool:
    """The image repeats a tile, so a few sums stand for all. Doubles hold each step exactly."""
    (channels, *size), rng = shape, np.random.default_rng(0)
    tile = rng.integers(0, 256, (channels, _TILE, _TILE)).astype(np.float32)
    weights = rng.uniform(0.5, 1, kernel).astype(np.float32)

    def repeated(part: "np.typing.NDArray[np.float32]", sides: Sequence[int]) -> torch.Tensor:
        rows, columns = (np.arange(side) % _TILE for side in sides)
        return torch.from_numpy(np.ascontiguousarray(part[None, :, rows[:, None], columns]))

    sums = np.zeros_like(tile)
    for (down, across), weight in np.ndenumerate(weights.astype(np.float64)):
        terms = np.roll(tile, (-down, -across), (1, 2)).astype(np.float64) * weight
        sums = (terms + sums).astype(np.float32)
    image = repeated(tile, [side + length - 1 for side, length in zip(size, kernel, strict=True)])
    filters, expected = torch.from_numpy(weights).expand(channels, 1, -1, -1), repeated(sums, size)
    return all(
        torch.equal(torch.conv2d(layout, filters, groups=channels).float(), expected)
        for layout in (image, image.contiguous(memory_format=torch.channels_last))
    )


def blurs_as_we_do(kernel: Sequence[int], shape: Sequence[int], threads: int) -> bool:
    """Whether torch's convolution of such an image adds row by row, in fused multiply-adds."""
    channels, height, width = shape
    if height * width > _MOST_PIXELS_PROBED_ONE_BY_ONE:  # torch has special code for small ones.
        height, width = -height.bit_length(), -width.bit_length()
    key = *kernel, channels, height, width, threads, convolution_settings()
    if key not in _verdicts:
        with torch_threads(threads):
            _verdicts[key] = _sums_in_order(kernel, shape)
    return _verdicts[key]


def _blur_weights(arguments: Sequence[float], threads: int) -> list[float]:
    from .vision import BLUR_WEIGHTS  # It needs torchvision.

    sigma, (version, height, width, *shape) = arguments[0], map(int, arguments[1:])
    if not blurs_as_we_do((height, width), shape, threads):
        return []
    make = BLUR_WEIGHTS[version]
    weights = {n: make(n, sigma, torch.float32, _CPU).tolist() for n in {height, width}}
    return [*weights[height], *weights[width]]


def ask_torch(query: _core.Query, arguments: Sequence[float], threads: int = 0) -> list[float]:
    """Empty if torch has no answer that we can use. torchvision then transforms the image.

    `threads` is how many torch would have under stock. By default, as many as here.
    """
    if query is _core.Query.exp:
        return torch.exp(torch.tensor(arguments, dtype=torch.float32)).tolist()
    if query is _core.Query.linspace:
        end, count, place = arguments
        return [torch.linspace(0.0, end, int(count), dtype=torch.float32)[int(place)].item()]
    if query is _core.Query.blur:
        return _blur_weights(arguments, threads or torch.get_num_threads())
    if query is _core.Query.threads:
        return [threads or torch.get_num_threads()]
    from .vision import perspective_coefficients

    points = [[int(x), int(y)] for x, y in zip(arguments[::2], arguments[1::2], strict=True)]
    with tolerating(RuntimeError):
        return list(perspective_coefficients(points[:4], points[4:]))
    return []
