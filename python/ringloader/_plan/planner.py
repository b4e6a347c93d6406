"""The planner: it goes native on proof, and otherwise says what it could not prove."""

import multiprocessing
from dataclasses import dataclass
from operator import getitem

import torch
from torch.utils import data

from ringloader import _core
from ringloader._compat import library_probes, torch_settings
from ringloader._compat.fallbacks import NotNative, Unproved, never_fails
from ringloader._compat.loader import Loader
from .guards import Guards, name_of
from .patch_detection import require_attributes, require_default_collate
from .program.collation import Collation
from .program.concat import Split
from .program.images import Decoding, ImageFields, ImageNode
from .program.nodes import Container, Node, Position, Program, whole_arguments
from .program.sources import Source, Sources
from .program.values import ARRAYS, SCALARS
from .tracer import datasets
from .tracer.tracer import Tracer

_DEFAULT_START_METHOD = multiprocessing.get_all_start_methods()[0]
_LARGEST_ROW, _LARGEST_IMAGE = 1 << 16, 1 << 23


@dataclass(frozen=True)
class Plan:
    dataset: object
    guards: Guards
    sources: Sources
    program: Program
    collation: Collation
    decoding: Decoding | None  # If images come from files.
    description: str
    random: bool
    python_random: bool  # Whether a transform also draws from Python's `random`.
    needs_fork: str | None
    samplers_are_torchs: bool
    reads_in_vain: bool


def require_plain_torch(guards: Guards) -> None:
    torch_settings.torch_modes_and_modules.require()
    if guards.result(torch.get_default_dtype) is not torch.float32:
        raise NotNative(f"the default dtype is {torch.get_default_dtype()}")
    counts = torch_settings.count_modes, torch_settings.count_dispatch_modes
    if any(map(guards.result, counts)):
        raise NotNative("a torch mode, such as a default device, is in force")
    if guards.result(torch_settings.may_have_tangents):
        raise NotNative("forward-mode differentiation is under way")
    if torch_settings.redirects_calls():
        raise NotNative("the default tensor type is that of a GPU")


@never_fails
def make_plan(dataset: object, collate_fn: object, guards: Guards | None = None) -> Plan:
    """How to make what `collate_fn([dataset[i] for i in indices])` makes.

    Raises NotNative. The given `guards` then hold what has led to that.
    """
    guards = guards or Guards()
    require_plain_torch(guards)
    require_default_collate(guards, collate_fn)

    tracer = Tracer(guards, Position())
    program = tracer.program
    try:
        tracer.labelled(dataset, "the dataset")
        sample = datasets.fetch(tracer, dataset, program.position, batched=True)
        program.finish(tracer.as_node(sample))
    except Unproved as gap:
        raise NotNative(f"indexing the {name_of(dataset)} {gap}") from None
    collation = Collation(program, lambda images: _plan_images(guards, images))

    images = collation.images
    random, from_files = sum(i.random for i in images), any(i.from_files for i in images)
    if random > 1 or (from_files and len(images) > 1):
        raise NotNative("a sample holds several images, and not only views of one")
    decoding = None
    if from_files:
        from .vision.decoding import decoding_of  # It needs torchvision.

        decoding = decoding_of(guards, images[0])
    outermost, *inner = tracer.datasets
    description = f"{outermost} of {', '.join(inner)}" if inner else outermost
    return Plan(
        *(dataset, guards, tracer.sources, program, collation, decoding, description),
        random=bool(random),
        python_random=any(group.python_random for group in images),
        needs_fork=tracer.needs_fork or (decoding.why_only_forked() if decoding else None),
        samplers_are_torchs=samplers_are_torchs(guards),
        reads_in_vain=reads_in_vain(program, _LARGEST_IMAGE if images else _LARGEST_ROW),
    )


def _plan_images(guards: Guards, images: dict[int, ImageNode]) -> ImageFields:
    """The `images` are views of one image, by their places among the fields."""
    from .vision.chain import plan_chain  # It needs torchvision.

    parts = list(zip(*(image.origins for image in images.values()), strict=True))
    chains, origins = [plan_chain(guards, views) for views in parts], [views[0] for views in parts]
    kinds = zip(origins, chains, strict=True)
    if len({(o.is_file, o.decoder, o.turn, chain.kinds) for o, chain in kinds}) > 1:
        raise NotNative("the concatenated datasets give different kinds of images")
    fields = ImageFields(list(images), origins, chains)
    if fields.decoder and not fields.takes:
        raise NotNative("the concatenated datasets decode different kinds of images")
    return fields


def samplers_are_torchs(guards: Guards) -> bool:
    try:
        for cls in (data.BatchSampler, data.RandomSampler, data.SequentialSampler):
            require_attributes(guards, cls, "__iter__")
    except NotNative:
        return False
    getter = getattr(guards.attribute(data.RandomSampler, "num_samples"), "fget", None)
    is_own = getattr(getter, "__globals__", None) is vars(data.sampler)
    return is_own and library_probes.permutations_are_known()


def start_method(loader: Loader) -> str:
    if (context := loader.multiprocessing_context) is not None:
        return str(context.get_start_method())
    return multiprocessing.get_start_method(allow_none=True) or _DEFAULT_START_METHOD


_MOST_TIMES_THE_SAMPLE = 16


def _bytes_in(value: object) -> int:
    return sum(int(array.nbytes) for array in _core.survey([value], SCALARS, ARRAYS)[1])


def reads_in_vain(program: Program, allowance: int) -> bool:
    """Whether it would fetch far more of a frozen array than goes into the first sample.

    Under stock, `len(shard)` or `torch.from_numpy(shard)[row]` reads next to nothing. Here any step
    but a subscript needs its arguments' elements. It may always read `allowance` bytes.
    """
    parts: set[Node] = set()
    read: set[Node] = set()
    for node in (node for phase in program.phases for node in phase):
        inner = node.programs.values() if isinstance(node, Split) else ()
        if any(reads_in_vain(each, allowance) for each in inner):
            return True
        first = node.arguments[0] if node.arguments else None
        is_part = isinstance(first, Node) and first in parts and node.function is getitem
        if is_part or isinstance(first, Source):
            parts.add(node)
        if not isinstance(node, Container):
            read.update(parts.intersection(whole_arguments(node)))
    size = sum(_bytes_in(node.example) for node in read)
    return size > allowance + _MOST_TIMES_THE_SAMPLE * _bytes_in(program.result.example)
