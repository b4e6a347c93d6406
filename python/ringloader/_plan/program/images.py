"""Images on their way through transforms. The core draws and renders them, a batch at a time."""

import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.tensors import ELEMENT_TYPES, from_capsule
from ringloader._compat.torch_math import ask_torch
from ringloader._runtime.cache import UNKNOWN_FILE_COUNT
from ringloader._runtime.delivery.coded import CodedImages, ValueTable
from ringloader._storage.storage import Storage
from .arrays import ArrayRow
from .concat import Route
from .lists import ListSource
from .nodes import BatchValues, Container, Node
from .values import PATHS, NotBatchable, as_numpy, dtype_of, kind_of, shape_of

LEVELS = 256
_BYTE = ELEMENT_TYPES[torch.uint8]
_ask_as_a_worker = functools.partial(ask_torch, threads=1)
Files = tuple[list[Any], list[_core.Chain], list[Storage | None]]


class Form(enum.Enum):
    """What the first transform gets."""

    OPENED = "a file's image, in the file's own mode"
    GREY = "a grey Pillow image"
    RGB = "an RGB Pillow image"
    ARRAY = "an array"
    TENSOR = "a tensor"


class Turn(enum.Enum):
    """When a file's image is turned upright, as its Exif data ask."""

    NEVER = enum.auto()
    AS_OPENED = enum.auto()
    AS_CONVERTED = enum.auto()


@dataclass(frozen=True, eq=False)
class Call:
    """Of a transform. Their numbers rise in the order in which the dataset makes them."""

    transform: Any
    number: int = dataclasses.field(default_factory=itertools.count().__next__)


@dataclass(frozen=True)
class TensorDecoder:
    """`decode_image` in some mode."""

    mode: Any
    keeps_channels: bool  # Whether a file's own number of channels comes out.


@dataclass(frozen=True)
class Origin:
    source: Node  # Views of one image have the same.
    node: Node  # A path, or bytes by height, width, and 1 or 3 channels.
    is_file: bool
    form: Form
    shape: tuple[int, ...] = ()  # Of the array or tensor that the first transform gets.
    calls: tuple[Call, ...] = ()
    decoder: TensorDecoder | None = None  # Of a file that Pillow does not open.
    route: Route = dataclasses.field(default_factory=Route)
    storage: Storage | None = None  # If the path may be a URL.
    turn: Turn = Turn.NEVER

    def transforms(self) -> list[object]:
        return [call.transform for call in self.calls]


class ImageNode(Node):
    """It has one origin for each concatenated dataset, and no example."""

    may_be_unused = False

    def __init__(self, call: Node, origins: list[Origin]) -> None:
        super().__init__(call.function, call.arguments, None)
        self.single = call.single  # type: ignore[method-assign]
        self.origins = origins

    def listed(self, batch: BatchValues) -> list[Any]:
        raise NotBatchable


def holds_an_image(value: object) -> bool:
    inside = isinstance(value, Container) and any(map(holds_an_image, value.arguments))
    return inside or isinstance(value, ImageNode)


@dataclass(frozen=True)
class ImageChain:
    native: _core.Chain
    kinds: tuple[tuple[int, torch.dtype], ...]  # The channels and the dtype of each view.
    random: bool
    python_random: bool
    descriptions: tuple[str, ...]
    takes: frozenset[int]  # The numbers of channels that its images may have.
    values: tuple[torch.Tensor, ...] = ()
    """For each view, by channel: the value of each byte, and then those that erasing writes."""

    def has_the_values_of(self, other: "ImageChain") -> bool:
        return [*map(bytes_of, self.values)] == [*map(bytes_of, other.values)]


def bytes_of(values: torch.Tensor) -> bytes:
    return bytes(values.new_empty(values.numel()).copy_(values.flatten()).view(torch.uint8).numpy())


def native_table(values: torch.Tensor, *guesses: list[float]) -> _core.Table:
    """The core computes from the `guesses`, means and deviations, if they give the same bits."""
    entries, patches = bytes_of(values[:, :LEVELS]), bytes_of(values[:, LEVELS:].T)
    means, deviations = guesses or ([], [])
    return _core.Table(entries, len(values), means, deviations, patches)


Pixels = tuple[bytes, int, int, int]
"""RGB, the height, the width, and the channels that the image had."""


class Setting(NamedTuple):
    """One of Pillow's global variables."""

    module: Any
    name: str
    value: Any
    default: Any


@dataclass(frozen=True)
class Decoding:
    most_pixels: int
    formats: frozenset[_core.Format]
    fallback: Callable[[Any], Pixels]  # Of a path, or of a remote file's `_core.Response`.
    channels: tuple[int, ...] = (0, 1, 3)  # Of the files that the core takes, as it counts them.
    library: str = "Pillow"
    settings: tuple[Setting, ...] = ()  # As they were at the planning. Stock's workers keep them.
    turning: _core.Turning | None = None

    def has_its_settings(self) -> bool:
        return all(getattr(s.module, s.name) == s.value for s in self.settings)

    @contextlib.contextmanager
    def with_its_settings(self) -> Iterator[None]:
        """For the thread that the trainer is waiting on."""
        with contextlib.ExitStack() as stack:
            for module, name, value, _ in self.settings:
                if (current := getattr(module, name)) != value:
                    stack.callback(setattr, module, name, current)
                    setattr(module, name, value)
            yield

    def why_only_forked(self) -> str | None:
        changed = next((s.name for s in self.settings if s.value != s.default), None)
        return changed and f"Pillow's {changed} is set, and only forked workers are known to get it"

    def limits(self) -> _core.DecoderLimits:
        return _core.DecoderLimits(
            self.most_pixels, list(self.formats), self.channels, self.turning
        )


def _longest_source(value: object) -> int:
    if isinstance(value, ListSource):
        return operator.length_hint(value.live().value)
    return max(map(_longest_source, value.arguments), default=0) if isinstance(value, Node) else 0


class ImageFields:
    """The fields of a batch that hold transformed views of one image for each sample."""

    def __init__(self, places: list[int], origins: list[Origin], chains: list[ImageChain]) -> None:
        """There is an origin and a chain for each concatenated dataset."""
        self.places, self.chains = places, chains
        self.from_files, self.decoder = origins[0].is_file, origins[0].decoder
        self.turn = origins[0].turn
        self.may_be_remote = any(origin.storage for origin in origins)
        self.takes = frozenset.intersection(*(chain.takes for chain in chains))
        self.random = any(chain.random for chain in chains)
        self.python_random = any(chain.python_random for chain in chains)
        self._kinds = [(channels, ELEMENT_TYPES[dtype]) for channels, dtype in chains[0].kinds]
        self._parts = list(zip(origins, chains, strict=True))
        self._tables: list[ValueTable] | None = None

    @functools.cached_property
    def coded(self) -> "ImageFields":
        """A twin that gives `CodedImages`, if those are smaller and one table serves each view."""
        first = self.chains[0]
        if not first.values or not all(map(first.has_the_values_of, self.chains)):
            return self
        codes = [_codes_for(values) for values in first.values]
        if any(
            c.itemsize >= values.itemsize for c, values in zip(codes, first.values, strict=True)
        ):
            return self
        twin, tables = copy.copy(self), [*map(native_table, codes)]
        twin._kinds = [(len(each), ELEMENT_TYPES[each.dtype]) for each in codes]
        twin._tables = [*map(ValueTable, first.values)]
        twin._parts = [
            (origin, dataclasses.replace(chain, native=chain.native.with_tables(tables)))
            for origin, chain in self._parts
        ]
        return twin

    def _field(self, view: int, capsule: object) -> object:
        images = from_capsule(capsule)
        return images if self._tables is None else CodedImages(images, self._tables[view])

    def release(self, batch: _core.Batch, fields: list[Any]) -> None:
        """Puts the views that the pipeline has made in their places."""
        for view, (place, kind) in enumerate(zip(self.places, self._kinds, strict=True)):
            fields[place] = self._field(view, batch.release_images(view, *kind))

    def native_chain(self) -> _core.Chain:
        """Of a dataset that is no concatenation."""
        ((_, chain),) = self._parts
        return chain.native

    def file_count(self) -> int:
        """An estimate, from the lists that the paths come from. `__len__` may be the user's."""
        return sum(_longest_source(o.node) or UNKNOWN_FILE_COUNT for o, _ in self._parts)

    def files(self, batch: BatchValues) -> Files:
        paths: list[Any] = [None] * batch.count
        chains: list[Any] = [None] * batch.count
        storages: list[Storage | None] = [None] * batch.count
        for origin, chain in self._parts:
            if found := origin.route.follow(batch):
                share, places = found
                where = range(batch.count) if places is None else places.tolist()
                for place, path in zip(where, share.listed(origin.node), strict=True):
                    paths[place], chains[place] = path, chain.native
                    storages[place] = origin.storage
        kinds = set(map(type, paths))
        if not kinds.issubset(PATHS) or (self.decoder and bytes in kinds):  # It takes their str().
            raise NotBatchable
        return paths, chains, storages

    def _shares(self, batch: BatchValues) -> tuple[Any, ...]:
        """Of arrays, as `Gatherer.augment` takes them."""
        shares: list[Any] = []
        for origin, chain in self._parts:
            if not (found := origin.route.follow(batch)):
                continue
            (share, places), node = found, origin.node
            if isinstance(node, ArrayRow):
                shares.append((node.array(batch.data), chain.native, node.rows(share), places))
            elif (dense := share.dense(node)) is not None:
                array = _core.Array(as_numpy(dense), _BYTE, False, False)
                shares.append((array, chain.native, np.arange(share.count), places))
            else:
                where = np.arange(batch.count) if places is None else places
                first = np.zeros(1, np.int64)
                for at, pixels in enumerate(share.listed(node)):
                    array = _core.Array(_own_pixels(pixels, node.example), _BYTE, False, False)
                    shares.append((array, chain.native, first, where[at : at + 1]))
        return tuple(shares)

    def start(self, batch: BatchValues, stream: _core.Stream, fields: list[Any]) -> None:
        """Draws at once. Each of its `fields` becomes a function that waits for the threads."""
        torch_math = _ask_as_a_worker if batch.data.is_snapshot else ask_torch
        pending = batch.gatherer.augment(self._shares(batch), batch.count, stream, torch_math)
        if pending is None:
            raise NotBatchable
        for view, place in enumerate(self.places):
            fields[place] = functools.partial(self._finish, pending, view)

    def _finish(self, pending: _core.PendingImages, view: int) -> object:
        return self._field(view, pending.finish(view, self._kinds[view][1]))


def _codes_for(values: torch.Tensor) -> torch.Tensor:
    channels, count = values.shape
    dtype = torch.uint8 if count <= LEVELS else torch.int16
    return torch.arange(count, device="cpu").to(dtype).expand(channels, -1)


def _own_pixels(pixels: Any, example: object) -> object:
    """An image from a list may have any size, but has to be like the example otherwise."""
    alike = kind_of(pixels) is kind_of(example) and shape_of(pixels)[2:] == shape_of(example)[2:]
    if not alike or dtype_of(pixels) is not torch.uint8:
        raise NotBatchable
    if type(pixels) is torch.Tensor:
        return pixels.clone().numpy()[None]
    if min(pixels.strides) < 0:  # torch.from_numpy refuses those.
        raise NotBatchable
    return pixels.copy()[None]
