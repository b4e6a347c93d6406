"""Images on their way through transforms. The core draws and renders them, a batch at a time."""

import dataclasses
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _core
from .._dlpack import ELEMENT_TYPES, from_capsule
from .arrays import Taken
from .concat import Route
from .nodes import Container, Node, Run
from .values import PATHS, Irregular, as_numpy, dtype_of, shape_of

_BYTE = ELEMENT_TYPES[torch.uint8]


class Form(enum.Enum):
    """What the first transform gets."""

    OPENED = "a file's image, in the file's own mode"
    GREY = "a grey Pillow image"
    RGB = "an RGB Pillow image"
    ARRAY = "an array"
    TENSOR = "a tensor"


@dataclass(frozen=True)
class Origin:
    node: Node
    """A path, or bytes by height, width, and 1 or 3 channels."""
    is_file: bool
    form: Form
    shape: tuple[int, ...] = ()
    """Of the array or tensor that the first transform gets."""
    transforms: tuple[Any, ...] = ()
    route: Route = dataclasses.field(default_factory=Route)


class Picture(Node):
    """It has one origin for each concatenated dataset, and no example."""

    may_be_unused = False

    def __init__(self, call: Node, origins: list[Origin]) -> None:
        super().__init__(call.function, call.arguments, None)
        self.single = call.single  # type: ignore[method-assign]
        self.origins = origins

    def listed(self, run: Run) -> list[Any]:
        raise Irregular


def holds_a_picture(value: object) -> bool:
    inside = isinstance(value, Container) and any(map(holds_a_picture, value.arguments))
    return inside or isinstance(value, Picture)


@dataclass(frozen=True)
class ImageChain:
    native: _core.Chain
    channels: int
    dtype: torch.dtype
    random: bool
    description: str


@dataclass(frozen=True)
class Decoding:
    most_pixels: int
    formats: frozenset[_core.Format]
    fallback: Callable[[Any], Any]
    """Opens a path as an RGB Pillow image."""


def exact_exp(argument: float) -> float:
    return torch.exp(torch.tensor([argument], dtype=torch.float32)).item()


class Images:
    """A field of the batch that holds transformed images."""

    def __init__(self, origins: list[Origin], chains: list[ImageChain]) -> None:
        self.chains = chains
        self.from_files = origins[0].is_file
        self.random = any(chain.random for chain in chains)
        self.element_type = ELEMENT_TYPES[chains[0].dtype]
        self._parts = list(zip(origins, chains, strict=True))

    def files(self, run: Run) -> tuple[list[Any], list[_core.Chain]]:
        paths: list[Any] = [None] * run.count
        chains: list[Any] = [None] * run.count
        for origin, chain in self._parts:
            if found := origin.route.follow(run):
                share, places = found
                where = range(run.count) if places is None else places.tolist()
                for place, path in zip(where, share.listed(origin.node), strict=True):
                    paths[place], chains[place] = path, chain.native
        if not set(map(type, paths)).issubset(PATHS):
            raise Irregular
        return paths, chains

    def _shares(self, run: Run) -> tuple[Any, ...]:
        """Of arrays, as `Gatherer.augment` takes them."""
        shares: list[Any] = []
        for origin, chain in self._parts:
            if not (found := origin.route.follow(run)):
                continue
            (share, places), node = found, origin.node
            if isinstance(node, Taken):
                shares.append((node.array(run.data), chain.native, node.rows(share), places))
            elif (batch := share.dense(node)) is not None:
                array = _core.Array(as_numpy(batch), _BYTE, False, False)
                shares.append((array, chain.native, np.arange(share.count), places))
            else:
                where = np.arange(run.count) if places is None else places
                first = np.zeros(1, np.int64)
                for at, pixels in enumerate(share.listed(node)):
                    array = _core.Array(_own_pixels(pixels, node.example), _BYTE, False, False)
                    shares.append((array, chain.native, first, where[at : at + 1]))
        return tuple(shares)

    def start(self, run: Run, stream: _core.Stream) -> Callable[[], torch.Tensor]:
        """Draws at once. Threads render the images, until the returned function is called."""
        shares = self._shares(run)
        pending = run.gatherer.augment(shares, run.count, self.element_type, stream, exact_exp)
        if pending is None:
            raise Irregular
        return lambda: from_capsule(pending.finish())


def _own_pixels(pixels: Any, example: Any) -> Any:
    """An image from a list may have any size, but has to be like the example otherwise."""
    alike = type(pixels) is type(example) and shape_of(pixels)[2:] == shape_of(example)[2:]
    if not alike or dtype_of(pixels) is not torch.uint8:
        raise Irregular
    if type(pixels) is torch.Tensor:
        return pixels.clone().numpy()[None]
    if min(pixels.strides) < 0:  # torch.from_numpy refuses those.
        raise Irregular
    return pixels.copy()[None]
