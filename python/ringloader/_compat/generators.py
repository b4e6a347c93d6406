"""The states of torch's and NumPy's random generators, whose layouts are not documented."""

from typing import Any

import numpy as np
import torch

from ringloader import _core
from .features import Feature, expect
from .torch_settings import count_dispatch_modes, count_modes


def state_of(generator: torch.Generator) -> bytes:
    state = generator.get_state()
    return _core.bytes_at(state.data_ptr(), state.nbytes)


def stream_of(generator: torch.Generator) -> _core.Stream:
    return _core.Stream.from_torch_state(state_of(generator))


def store_stream(stream: _core.Stream, generator: torch.Generator) -> None:
    state = stream.merged_into(state_of(generator))
    generator.set_state(torch.frombuffer(state, dtype=torch.uint8))


def catch_up(generator: torch.Generator, stream: _core.Stream) -> bool:
    """Draws as much as its `stream_of` has. False if that does not bring it to the same state."""
    if not (count := stream.drawn[0]):
        return True
    torch.empty(count, dtype=torch.uint8, device="cpu").random_(generator=generator)
    state = state_of(generator)
    return stream.merged_into(state) == state


_spare_scalars: list[torch.Tensor] = []


def drawn_seed() -> int:
    """As RandomSampler draws its own. To make the tensor takes as long as the rest."""
    is_plain = not (count_modes() or count_dispatch_modes() or torch.is_inference_mode_enabled())
    try:
        scalar = (_spare_scalars if is_plain else []).pop()
    except IndexError:
        scalar = torch.empty((), dtype=torch.int64)
    seed: Any = scalar.random_().item()
    if is_plain:
        _spare_scalars.append(scalar)
    return seed  # type: ignore[no-any-return]


def twister_words(generator: np.random.RandomState) -> bytes | None:
    """A tenth as costly as `get_state`, and without the spare normal number. None if unknown."""
    return None if NumPy_generator.flaw else _words_of(generator)


def _words_of(generator: np.random.RandomState) -> bytes | None:
    bits = generator._bit_generator
    is_twister = type(bits) is np.random.MT19937
    return _core.bytes_at(bits.ctypes.state_address, 625 * 4) if is_twister else None


@Feature
def NumPy_generator() -> None:
    state: Any = (generator := np.random.RandomState(1)).get_state()
    expect(_words_of(generator) == np.append(state[1], np.uint32(state[2])).tobytes(), "state")
