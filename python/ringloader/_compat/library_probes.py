"""Details in which releases and builds of torch and Pillow differ, measured once."""

import functools
import io
import struct
from collections.abc import Callable

import numpy as np
import torch

from ringloader import _core
from .fallbacks import NotNative, tolerating
from .features import Feature, expect
from .generators import catch_up, state_of


def generator_about_to_round_up() -> torch.Generator:
    """Its next output is 0xFFFFFF, the largest 24-bit fraction."""
    generator = torch.Generator().manual_seed(1)
    torch.rand(1, generator=generator)
    state = bytearray(state_of(generator))
    second_word, before_tempering = 32, 0xF62D7A6F
    struct.pack_into("Q", state, second_word, before_tempering)
    return generator.set_state(torch.frombuffer(state, dtype=torch.uint8))


@Feature
def torch_uniform() -> _core.UniformRule:
    bounds = [(0.9, 1.0), *[(0.08, 1.0), (-0.3, 0.4)] * 24]
    generator = generator_about_to_round_up()
    start = state_of(generator)
    drawn = [torch.empty(1).uniform_(*pair, generator=generator).item() for pair in bounds]
    for fused in (True, False):
        for half_open in (True, False):
            rule = _core.UniformRule(fused, half_open)
            stream = _core.Stream.from_torch_state(start)
            if [stream.uniform(pair, rule) for pair in bounds] == drawn:
                return rule
    raise NotNative("it draws in an unknown way")


@Feature
def torch_generator() -> None:
    seed = 2**40 + 7
    generator = torch.Generator().manual_seed(seed)
    stream = _core.Stream(seed)
    torch.rand(3, generator=generator)
    for _ in range(3):
        stream.uniform((0, 1), _core.UniformRule(True, True))
    follower = torch.Generator().manual_seed(seed)
    expect(stream.merged_into(state_of(follower)) == state_of(generator), "state")
    expect(catch_up(follower, stream), "draws")


@functools.cache
def permutations_are_known() -> bool:
    ours = np.empty(150, np.int64)
    generator, stream = torch.Generator().manual_seed(3), _core.Stream(3)
    theirs = torch.randperm(len(ours), generator=generator, device="cpu")
    stream.permute(ours)
    state = state_of(generator)
    is_alike = ours.tolist() == theirs.tolist() and stream.merged_into(state) == state
    return is_alike and not torch_generator.flaw


def noise(height: int, width: int) -> "np.ndarray[tuple[int, ...], np.dtype[np.uint8]]":
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


@functools.cache
def numpy_reflects_evenly() -> bool:
    """Before NumPy 2, padding that is wider than the array can lose the pattern."""
    periods = {"reflect": [0, 1, 2, 1], "symmetric": [0, 1, 2, 2, 1, 0]}
    return all(
        np.pad([0, 1, 2], (left, 14), mode).tolist()  # type: ignore[call-overload]
        == [period[at % len(period)] for at in range(-left, 17)]
        for mode, period in periods.items()
        for left in range(4)
    )


@Feature
def Pillow_resize() -> _core.PassOrder:
    from PIL import Image

    # Either side of each known rule's boundary, as (height, width) before and after.
    cases = [((30, 30), (20, 25)), ((30, 30), (19, 25)), ((30, 9), (29, 12)), ((9, 30), (12, 40))]
    cases += [((300, 3), (200, 2)), ((301, 3), (200, 2))]
    for order in _core.PassOrder:
        resampling = _core.Resampling(_core.Filter.bilinear, order, _core.Library.pillow)
        for before, after in cases:
            link = _core.resize_to(after, resampling), [0]
            chain = _core.Chain([link], [_core.Table(bytes(range(256)) * 3, 3)])
            pixels = noise(*before)
            theirs = Image.fromarray(pixels).resize(after[::-1], Image.Resampling.BILINEAR)
            ours = chain.apply(pixels.tobytes(), before, _core.Stream(0))[0]
            if ours != np.asarray(theirs).transpose(2, 0, 1).tobytes():
                break
        else:
            return order
    raise NotNative("its passes come in an unknown order")


@Feature
def torch_warp_grid() -> bool:
    """Whether the matrix product behind it has fused multiply-adds. The CPU decides."""
    matrix = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
    verdicts = {False, True}
    for count in (67, 234, 1025, 5003):
        points = np.ones((count, 3), np.float32)
        points[:, :2] = np.random.default_rng(count).integers(-99, 99, (count, 2)) + 0.5
        theirs = torch.from_numpy(points)[None].bmm(torch.from_numpy(matrix.T.copy()).T[None])[0]
        first, second = points[:, :1] * matrix[0], points[:, 1:2] * matrix[1].astype(np.float64)
        sums = {False: first + second.astype(np.float32), True: (first + second).astype(np.float32)}
        verdicts &= {fused for fused in sums if np.array_equal(sums[fused] + matrix[2], theirs)}
    expect(verdicts, "rounding")
    return verdicts.pop()


@functools.cache
def native_formats() -> tuple[_core.Format, ...]:
    """The formats that our libraries decode as Pillow's do. Pillow decodes the others."""
    from PIL import Image

    return formats_decoded_as(lambda file: Image.open(io.BytesIO(file)).convert("RGB").tobytes())


def formats_decoded_as(decode: Callable[[bytes], bytes]) -> tuple[_core.Format, ...]:
    from PIL import Image

    def agrees(name: str, **options: object) -> bool:
        file = io.BytesIO()
        with tolerating(OSError, KeyError, RuntimeError, Image.DecompressionBombError, Warning):
            Image.fromarray(noise(19, 21)).save(file, name, **options)
            ours = np.frombuffer(_core.decode(file.getvalue()) or b"", np.uint8)
            return ours.reshape(-1, 4)[:, :3].tobytes() == decode(file.getvalue())
        return False

    jpegs = (agrees("JPEG", subsampling=s, progressive=p) for s in (0, 1, 2) for p in (False, True))
    verdicts = {"jpeg": all(jpegs), "png": agrees("PNG"), "webp": agrees("WEBP", method=0)}
    return tuple(_core.Format[name] for name, verdict in verdicts.items() if verdict)
