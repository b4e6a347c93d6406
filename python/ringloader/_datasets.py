"""Recognises a dataset, and whatever it wraps."""

import copy
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from ._cells import Cells
from ._columns import Column, Layout
from ._facts import Facts, NotNative, name_of
from ._indices import ConcatRoute, SubsetRoute
from ._original import require_methods


def plan_dataset(facts: Facts, cells: Cells, dataset: object) -> Layout:
    cls = facts.type_of(dataset)
    if cls is Subset:
        return _plan_subset(facts, cells, dataset)
    if cls is ConcatDataset:
        return _plan_concat(facts, cells, dataset)
    if cls.__module__.startswith("torchvision."):
        from ._vision.folder import is_image_folder, plan_image_folder

        if is_image_folder(cls):
            return plan_image_folder(facts, cells, dataset)
    raise NotNative(f"the dataset {name_of(dataset)} has no native form")


def _plan_subset(facts: Facts, cells: Cells, subset: object) -> Layout:
    require_methods(facts, subset, "__getitem__", "__getitems__")
    inner = plan_dataset(facts, cells, facts.field(subset, "dataset"))
    cell = cells.add_indices(facts.field(subset, "indices"), "Subset.indices")
    return Layout(
        [Column(SubsetRoute(cell, column.route), column.parts) for column in inner.columns],
        lambda data: Subset(inner.rebuild(data), data[cell]),
        f"Subset({inner.description})",
    )


def _plan_concat(facts: Facts, cells: Cells, concat: Any) -> Layout:
    require_methods(facts, concat, "__getitem__", "__getitems__", "__len__")
    datasets, sizes = facts.field(concat, "datasets"), facts.field(concat, "cumulative_sizes")
    if type(datasets) is not list or type(sizes) is not list:
        raise NotNative("ConcatDataset's lists have been replaced")
    inners = [plan_dataset(facts, cells, dataset) for dataset in facts.contents(datasets)]
    ends = facts.contents(sizes)
    if set(map(type, ends)) != {int} or len(ends) != len(inners) or sorted(ends) != list(ends):
        raise NotNative("ConcatDataset.cumulative_sizes does not fit its datasets")

    columns = [
        Column(
            ConcatRoute(ends, [column.route for column in alike]),
            [part for column in alike for part in column.parts],
        )
        for alike in zip(*(inner.columns for inner in inners), strict=True)
    ]
    template = copy.copy(concat)

    def rebuild(data: list[Any]) -> object:
        twin = copy.copy(template)
        twin.datasets = [inner.rebuild(data) for inner in inners]
        twin.cumulative_sizes = list(ends)
        return twin

    kinds = dict.fromkeys(inner.description for inner in inners)
    return Layout(columns, rebuild, f"ConcatDataset({', '.join(kinds)})")
