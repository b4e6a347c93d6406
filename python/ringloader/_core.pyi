import enum
from collections.abc import Callable, Sequence
from typing import Any

LONGEST_PERMUTATION: int
LONGEST_SIDE: int
WORTH_A_THREAD: int

def default_thread_count() -> int: ...
def vector_targets() -> list[str]: ...
def force_vector_target(name: str, /) -> None: ...
def identity_digest(container: object, /) -> int: ...
def survey(
    container: object, scalar_types: tuple[type, ...], array_types: tuple[type, ...], /
) -> tuple[type | None, list[Any], int]: ...
def deep_copy(
    container: object, array_types: tuple[type, ...], copy_array: Callable[[Any], Any], /
) -> Any: ...
def entries_hold(
    owners: list[Any], keys: list[Any], values: list[Any], missing: object, /
) -> bool: ...
def integers(sequence: object, rows: Any = None) -> bytearray | None: ...
def stack(
    ring: Ring, items: list[Any], shape: Sequence[int], type: tuple[int, int], exchange_api: Any
) -> Any: ...
def same_items(first: list[Any], second: list[Any], exchange_api: Any) -> bool: ...
def decode(file: bytes, /) -> bytes | None: ...

class Ring:
    def keep_warm(self, slots: int, /) -> None: ...
    @property
    def leased(self) -> int: ...
    @property
    def warm(self) -> int: ...

class UniformRule:
    def __init__(self, fused: bool, half_open: bool) -> None: ...

class Stream:
    def __init__(self, seed: int) -> None: ...
    @staticmethod
    def from_torch_state(state: bytes, /) -> Stream: ...
    def merged_into(self, state: bytes, /) -> bytearray: ...
    def permute(self, out: Any, /) -> None: ...
    def uniform(self, low: float, high: float, rule: UniformRule, /) -> float: ...

class Axis(enum.Enum):
    horizontal = 0
    vertical = 1

class Filter(enum.Enum):
    nearest = 0
    bilinear = 1
    bicubic = 2

class PassOrder(enum.Enum):
    never = 0
    when_tall = 1
    when_cheaper = 2

class PadMode(enum.Enum):
    constant = 0
    edge = 1
    reflect = 2
    symmetric = 3

class Resampling:
    def __init__(self, filter: Filter, vertical_first: PassOrder, /) -> None: ...

class Transform: ...

def resize_to(size: tuple[int, int], resampling: Resampling, /) -> Transform: ...
def resize_shorter_side(
    shorter: int | None, longest: int | None, resampling: Resampling
) -> Transform: ...
def center_crop(size: tuple[int, int], /) -> Transform: ...
def random_flip(axis: Axis, probability: float, /) -> Transform: ...
def random_crop(
    size: tuple[int, int],
    padding: tuple[int, int, int, int],
    mode: PadMode,
    fill: tuple[int, int, int],
    pad_if_needed: bool,
    v2: bool,
) -> Transform: ...
def random_resized_crop(
    size: tuple[int, int],
    scale: tuple[float, float],
    ratio: tuple[float, float],
    log_ratio: tuple[float, float],
    resampling: Resampling,
    uniform: UniformRule,
    /,
) -> Transform: ...

class Chain:
    def __init__(
        self,
        transforms: Sequence[Transform],
        table: bytes,
        channels: int,
        means: Sequence[float] = (),
        deviations: Sequence[float] = (),
    ) -> None: ...
    @property
    def computes(self) -> bool: ...
    def apply(
        self, rgb: bytes, size: tuple[int, int], stream: Stream, /
    ) -> tuple[bytes, int, int]: ...

class Format(enum.Enum):
    jpeg = 0
    png = 1
    webp = 2

class FailureKind(enum.Enum):
    undecodable = 0
    unsuitable = 1
    degenerate = 2
    ragged = 3
    system = 4

class Failure:
    kind: FailureKind
    sample: int
    message: str

class Question:
    is_exp: bool
    batch: int
    sample: int
    argument: float

class Batch:
    number: int
    count: int
    error: Failure | None
    skipped: list[Failure]
    fallbacks: int
    stream_before: Stream
    stream_after: Stream
    def release_images(self, channels: int, element_type: tuple[int, int], /) -> Any: ...

class Pipeline:
    def __init__(
        self,
        ring: Ring,
        streams: Sequence[Stream],
        threads: int,
        depth: int,
        skip_errors: bool,
        most_pixels: int,
        formats: Sequence[Format],
    ) -> None: ...
    def submit(
        self, paths: list[Any], chains: list[Chain], stream: int, directory: bytes, /
    ) -> None: ...
    def submitted(self) -> int: ...
    def pending(self) -> int: ...
    def wait(self, seconds: float, /) -> bool: ...
    def take(self) -> Batch: ...
    def set_stream(self, number: int, stream: Stream, /) -> None: ...
    def unclaimed_questions(self) -> int: ...
    def next_question(self) -> Question | None: ...
    def answer_pixels(self, question: Question, rgb: bytes, height: int, width: int, /) -> None: ...
    def answer_undecodable(self, question: Question, /) -> None: ...
    def answer_exp(self, question: Question, value: float, /) -> None: ...
    def close(self) -> None: ...

class Array:
    def __init__(
        self, array: Any, element_type: tuple[int, int], wraps: bool, mapped: bool
    ) -> None: ...

class Pending:
    def finish(self) -> Any: ...

class Gatherer:
    def __init__(self, ring: Ring, threads: int, /) -> None: ...
    @property
    def ring(self) -> Ring: ...
    def start(self, array: Array, rows: Any, /) -> Pending: ...
    def take(self, array: Array, rows: Any, /) -> Any: ...
    def same_bytes(self, first: Any, second: Any, /) -> bool: ...
    def take_each(
        self, arrays: tuple[Array | None, ...], rows: Any, from_capsule: Callable[[Any], Any], /
    ) -> list[Any]: ...
    def augment(
        self,
        shares: tuple[tuple[Array, Chain, Any, Any], ...],
        count: int,
        element_type: tuple[int, int],
        stream: Stream,
        exp: Callable[[float], float],
        /,
    ) -> Pending | None: ...
