"""The planner: it goes native on proof, and otherwise says what it could not prove."""

import multiprocessing
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils import collate, fetch

from ._cells import Cells
from ._columns import Decoding, ImageChain, Layout
from ._datasets import plan_dataset
from ._facts import Facts, NotNative, name_of
from ._original import require_attributes, require_function


@dataclass(frozen=True)
class Plan:
    facts: Facts
    cells: Cells
    layout: Layout
    chains: list[ImageChain]
    decoding: Decoding

    @property
    def random(self) -> bool:
        return any(chain.random for chain in self.chains)


def make_plan(dataset: object, collate_fn: object) -> Plan:
    """How to make what `collate_fn([dataset[i] for i in indices])` makes. Raises NotNative."""
    facts, cells = Facts(), Cells()
    if facts.result(torch.get_default_dtype) is not torch.float32:
        raise NotNative(f"the default dtype is {torch.get_default_dtype()}")
    if facts.result(torch._C._len_torch_function_stack) or facts.result(
        torch._C._len_torch_dispatch_stack
    ):
        raise NotNative("a torch mode, such as a default device, is in force")
    layout = plan_dataset(facts, cells, dataset)
    _require_default_collate(facts, collate_fn)

    images = layout.columns[0].parts
    chains = [part.chain for part in images]
    if len({(chain.channels, chain.dtype) for chain in chains}) > 1:
        raise NotNative("the concatenated datasets give different kinds of tensors")
    return Plan(facts, cells, layout, chains, images[0].decoding)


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
    return chosen or multiprocessing.get_all_start_methods()[0]
