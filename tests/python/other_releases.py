"""Runs loaders as if a library had changed: `other_releases.py PHOTOS SHARD SHARDS`.

That a library renames something is the same as that `_compat` asks for another name. So each
change is made to the text of `_compat`, in a forked child, and stock goes on working.
"""

import gc
import importlib.machinery
import json
import os
import random
import re
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightning.fabric.utilities.seed import pl_worker_init_function
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from parity import assert_same, drain, training_chain
from private_names import looked_up, names_in_compat


class Noisy(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return tv_tensors.Mask(torch.rand(2, 2)), np.random.rand(), random.random()


class Stream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(3 + (info.id if info else 0)))


def cases(photos):
    """Each is a dataset and its arguments."""

    def folder(*steps):
        return data.Subset(datasets.ImageFolder(photos, v2.Compose(steps)), range(4))

    annotations = Path(tempfile.mkdtemp(dir=photos.parent)) / "captions.json"
    images = [{"id": 1, "file_name": "class0/00.jpg"}]
    captions = [{"id": 1, "image_id": 1, "caption": "noise"}]
    annotations.write_text(json.dumps({"images": images, "annotations": captions}))
    first = v2.RandomResizedCrop(16), v2.Pad(1, fill=9), v2.GaussianBlur(5), v2.RandomPerspective()
    in_v1 = v1.RandAugment(), v1.GaussianBlur(5), v1.ToTensor()
    seeding = {"num_workers": 1, "worker_init_fn": partial(pl_worker_init_function, rank=0)}
    in_workers = {"num_workers": 2, "persistent_workers": True}
    return [
        (data.TensorDataset(torch.rand(9, 2), torch.arange(9)), {"shuffle": True}),
        (folder(*first, v2.PILToTensor()), seeding),
        (folder(v2.CenterCrop(9), v2.AutoAugment(), *in_v1), {}),
        (datasets.CocoCaptions(photos, annotations, training_chain()), {}),
        (folder(*training_chain().transforms), {"collate_fn": list, "shuffle": True}),
        (Noisy(), {"collate_fn": list, "shuffle": True, **in_workers}),
        (Stream(), {"num_workers": 1}),
    ]


def run(cls, all_cases):
    """The batches and the generators' states, and each loader."""
    results, loaders = [], []
    for dataset, arguments in all_cases:
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        loaders.append(loader := cls(dataset, 2, **arguments))
        broken_off = drain(loader, limit=2) if loader.persistent_workers else None
        results.append([broken_off, drain(loader), torch.get_rng_state()])
    return results, loaders


def import_with(edit):
    class Editing(importlib.machinery.SourceFileLoader):
        def get_code(self, name):
            return compile(edit(self.get_source(name)), self.path, "exec")

    class Finder:
        def find_spec(self, name, path, target=None):
            if name.startswith("ringloader._compat."):
                spec = importlib.machinery.PathFinder.find_spec(name, path)
                spec.loader = Editing(name, spec.origin)
                return spec

    for name in [name for name in sys.modules if re.match(r"ringloader(?!\._core)", name)]:
        del sys.modules[name]
    sys.meta_path.insert(0, Finder())
    importlib.import_module("ringloader")._core = sys.modules["ringloader._core"]
    return sys.modules["ringloader"]


def without_to_tensor(source):
    vars(v2).pop("ToTensor", None)
    return source


def changes():
    yield "nothing", lambda source: source
    yield "v2.ToTensor removed", without_to_tensor
    for name in names_in_compat():
        yield f"{name} renamed", partial(re.sub, rf"\b{name}\b", f"{name}_once")
    for path in looked_up():
        useless = 'type("Other", (), {"__init__": lambda *a, **k: None})'
        yield f"{path} changed", partial(re.sub, re.escape(f'private("{path}")'), useless)


def main(photos, shard, shards):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    all_cases = cases(photos)
    expected = run(data.DataLoader, all_cases)[0]
    gc.freeze()
    for label, edit in [*changes()][shard::shards]:
        if (child := os.fork()) == 0:
            try:
                results, loaders = run(import_with(edit).DataLoader, all_cases)
                assert_same(results, expected)
                for loader in loaders:
                    loader.load_state_dict(loader.state_dict())
                print(json.dumps([label, *(str(each.explain()) for each in loaders)]), flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            print(f"FAILED: {label}", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
