"""The planner: it goes native on proof, and otherwise says what it could not prove."""

import multiprocessing
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils import collate, fetch

from ._facts import Facts, NotNative, Unproved, name_of, never_fails
from ._original import require_attributes, require_function
from ._program.collation import Collation
from ._program.nodes import Position, Program
from ._program.pictures import Decoding, Images, Picture
from ._program.sources import Sources
from ._program.waste import reads_in_vain
from ._reader import datasets
from ._reader.reader import Reader
from ._sampling import samplers_are_torchs

_DEFAULT_START_METHOD = multiprocessing.get_all_start_methods()[0]

_LARGEST_ROW, _LARGEST_IMAGE = 1 << 16, 1 << 23


@dataclass(frozen=True)
class Plan:
    dataset: object
    facts: Facts
    sources: Sources
    program: Program
    collation: Collation
    decoding: Decoding | None
    """If images come from files."""
    random: bool
    python_random: bool
    """Whether a transform also draws from Python's `random`."""
    needs_fork: str | None
    samplers_are_torchs: bool
    reads_in_vain: bool
    description: str


def require_plain_torch(facts: Facts) -> None:
    if facts.result(torch.get_default_dtype) is not torch.float32:
        raise NotNative(f"the default dtype is {torch.get_default_dtype()}")
    if facts.result(torch._C._len_torch_function_stack) or facts.result(
        torch._C._len_torch_dispatch_stack
    ):
        raise NotNative("a torch mode, such as a default device, is in force")


@never_fails
def make_plan(dataset: object, collate_fn: object, facts: Facts | None = None) -> Plan:
    """How to make what `collate_fn([dataset[i] for i in indices])` makes.

    Raises NotNative. The given `facts` then hold what has led to that.
    """
    facts = facts or Facts()
    require_plain_torch(facts)
    _require_default_collate(facts, collate_fn)

    reader = Reader(facts, Position())
    program = reader.program
    try:
        reader.labelled(dataset, "the dataset")
        sample = datasets.fetch(reader, dataset, program.position, batched=True)
        program.finish(reader.as_node(sample))
    except Unproved as gap:
        raise NotNative(f"indexing the {name_of(dataset)} {gap}") from None
    collation = Collation(program, lambda pictures: _plan_images(facts, pictures))

    images = collation.images
    random, from_files = (
        sum(getattr(i, kind) for i in images) for kind in ("random", "from_files")
    )
    if random > 1 or (from_files and len(images) > 1):
        raise NotNative("a sample holds several images, and not only views of one")
    decoding = None
    if from_files:
        from ._vision.decoding import plan_decoding, plan_tensor_decoding

        decoder = images[0].decoder
        decoding = (
            plan_tensor_decoding(facts, decoder, images[0].takes)
            if decoder
            else plan_decoding(facts)
        )
    outermost, *inner = reader.datasets
    description = f"{outermost} of {', '.join(inner)}" if inner else outermost
    return Plan(
        dataset,
        facts,
        reader.sources,
        program,
        collation,
        decoding,
        bool(random),
        any(group.python_random for group in images),
        reader.needs_fork or (decoding.why_only_forked() if decoding else None),
        samplers_are_torchs(facts),
        reads_in_vain(program, _LARGEST_IMAGE if images else _LARGEST_ROW),
        description,
    )


def _plan_images(facts: Facts, pictures: dict[int, Picture]) -> Images:
    """The `pictures` are views of one image, by their places among the fields."""
    from ._vision.chain import plan_chain

    parts = list(zip(*(picture.origins for picture in pictures.values()), strict=True))
    chains, origins = [plan_chain(facts, views) for views in parts], [views[0] for views in parts]
    kinds = zip(origins, chains, strict=True)
    if len({(origin.is_file, origin.decoder, chain.kinds) for origin, chain in kinds}) > 1:
        raise NotNative("the concatenated datasets give different kinds of images")
    images = Images(list(pictures), origins, chains)
    if images.decoder and not images.takes:
        raise NotNative("the concatenated datasets decode different kinds of images")
    return images


def _require_default_collate(facts: Facts, collate_fn: object) -> None:
    if getattr(collate_fn, "__globals__", None) is not vars(collate) or (
        name_of(collate_fn) != "default_collate"
    ):
        raise NotNative(f"the collate_fn {name_of(collate_fn)} is Python code")
    require_function(facts, collate_fn, "default_collate")
    require_attributes(facts, fetch._MapDatasetFetcher, "fetch")
    for function in facts.contents(collate.default_collate_fn_map.values()):
        if getattr(function, "__globals__", None) is not vars(collate):
            raise NotNative(f"default_collate_fn_map has been extended by {name_of(function)}")
        require_function(facts, function, function.__name__)


def require_native_arguments(loader: DataLoader[Any]) -> None:
    """Stock's iterator also has to raise its own errors about arguments."""
    if isinstance(loader.dataset, IterableDataset):
        raise NotNative(f"{name_of(loader.dataset)} is an IterableDataset")
    if not loader._auto_collation:
        raise NotNative("batch_size is None")
    if loader.num_workers == 0 and loader.timeout != 0:
        raise NotNative("a timeout needs workers")
    if loader.num_workers != 0 and (loader.num_workers < 0 or (loader.prefetch_factor or 0) < 1):
        raise NotNative("num_workers and prefetch_factor do not fit together")


def start_method(loader: DataLoader[Any]) -> str:
    if (context := loader.multiprocessing_context) is not None:
        return str(context.get_start_method())
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or _DEFAULT_START_METHOD
