"""The plan for a `TarShards`: that of a dataset which only opens one image and transforms it."""

from dataclasses import replace
from typing import Any

from torch.utils.data import Dataset
from torchvision.datasets import folder

from ringloader._compat.fallbacks import NotNative
from ringloader._storage import endings
from ringloader._storage.shards import TarShards
from .guards import MISSING, Guards, name_of
from .planner import Plan, make_plan

_METHODS = {name: vars(TarShards)[name] for name in ("__iter__", "_begin_pass", "_decode")}


class Images(Dataset[Any]):
    def __init__(self, transform: Any) -> None:
        self.paths, self.transform = [""], transform

    def __getitem__(self, index: int) -> Any:
        return self.transform(folder.pil_loader(self.paths[index]))


def image_field_of(fields: tuple[str, ...] | None) -> int:
    """Raises NotNative unless each sample has just one image, at this place."""
    if fields is None:
        raise NotNative("TarShards has no fields, so a sample may hold any number of images")
    kinds = [{*map(endings.is_image, choices.lower().split(";"))} for choices in fields]
    if [kind for kind in kinds if True in kind] != [{True}]:
        raise NotNative("just one of the fields of TarShards has to be an image")
    return kinds.index({True})


def make_plan_of_shards(dataset: Any, collate_fn: object, guards: Guards) -> Plan:
    """Raises NotNative."""
    for name, method in _METHODS.items():
        is_own = guards.attribute(guards.type_of(dataset), name) is method
        if not is_own or guards.own(dataset, name) is not MISSING:
            raise NotNative(f"{name_of(dataset)} has its own {name}")
    image_field_of(guards.field(dataset, "_fields"))
    if (transform := guards.field(dataset, "transform")) is None:
        raise NotNative("the dataset has no transform, and Pillow images cannot be collated")
    plan = make_plan(Images(transform), collate_fn, guards)
    if plan.decoding is None or plan.collation.views != plan.collation.field_count:
        raise NotNative("the transform gives more than images")
    return replace(plan, description=name_of(dataset))
