"""Near misses: each must leave the native path, say why, and still equal stock."""

import builtins
import functools
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils import data
from torch.utils.data._utils import collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import _functional_pil, functional, v2
from torchvision.transforms.v2.functional import _utils as v2_utils

from parity import compare, drain, training_chain
from ringloader import DataLoader, _core
from ringloader._compat import library_probes
from ringloader._compat.fallbacks import NotNative
from ringloader._plan.vision import known, selfcheck
from ringloader._plan.vision.known import OPS
from ringloader._plan.vision.native_op import OpRule
from ringloader._plan.vision.selfcheck import require_agreement


class OwnFolder(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index % torch.randint(1, 9, ()).item())


class OwnFlip(v1.RandomHorizontalFlip):
    def forward(self, image):
        return image


class OwnPath(os.PathLike):
    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return self.path


def disguised(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        torch.rand(1)
        return function(*arguments, **options)

    return wrapper


def patch(owner, name):
    return lambda dataset, monkeypatch: monkeypatch.setattr(
        owner, name, disguised(getattr(owner, name))
    )


def assign(name, value):
    return lambda dataset, monkeypatch: setattr(dataset, name, value)


def step(dataset, position):
    return dataset.transform.transforms[position]


def patch_v2_kernel(dataset, monkeypatch):
    dataset.transform.transforms[1] = v2.RandomHorizontalFlip()
    kernels = v2_utils._KERNEL_REGISTRY[v2.functional.horizontal_flip]
    monkeypatch.setitem(kernels, Image.Image, disguised(kernels[Image.Image]))


NEAR_MISSES = {
    "OwnFolder": assign("__class__", OwnFolder),
    "OwnFlip": lambda dataset, _: setattr(step(dataset, 1), "__class__", OwnFlip),
    "Lambda": lambda dataset, _: dataset.transform.transforms.append(v1.Lambda(torch.neg)),
    "target_transform": assign("target_transform", lambda target: torch.rand(1)),
    "loader": assign("loader", lambda path: Image.open(path).convert("RGB").rotate(90)),
    "its own forward": lambda dataset, _: setattr(step(dataset, 1), "forward", lambda x: x),
    "hook": lambda dataset, _: step(dataset, 3).register_forward_hook(lambda _m, _i, out: -out),
    "ImageFolder.__getitem__": patch(ImageFolder, "__getitem__"),
    "get_params": lambda _, monkeypatch: monkeypatch.setattr(
        v1.RandomResizedCrop, "get_params", staticmethod(lambda *_: (0, 0, 5, 5))
    ),
    "Compose.__call__": patch(v1.Compose, "__call__"),
    "functional.resized_crop": patch(functional, "resized_crop"),
    "_functional_pil.resize": patch(_functional_pil, "resize"),
    "replaced by vflip": lambda _, monkeypatch: monkeypatch.setattr(
        functional, "hflip", functional.vflip
    ),
    "torch.randint": patch(torch, "randint"),
    "Image.open": patch(Image, "open"),
    "Image.resize": patch(Image.Image, "resize"),
    "horizontal_flip.<kernel>": patch_v2_kernel,
    "builtins.open": patch(builtins, "open"),
    "replaced by Identity.forward": lambda _, monkeypatch: monkeypatch.setattr(
        v1.RandomHorizontalFlip, "forward", torch.nn.Identity.forward
    ),
    "default_collate_fn_map": lambda _, monkeypatch: monkeypatch.setitem(
        collate.default_collate_fn_map, int, lambda batch, collate_fn_map: list(batch)
    ),
    "OwnPath": lambda dataset, _: dataset.samples.append((OwnPath(dataset.samples[0][0]), 0)),
    "holds a set": lambda dataset, _: dataset.samples.append((dataset.samples[0][0], set())),
}


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_a_near_miss_is_left_to_stock(photos, monkeypatch, reason):
    dataset = ImageFolder(photos, training_chain())
    made_before = DataLoader(dataset, batch_size=8)
    assert made_before.explain().path == "native"
    NEAR_MISSES[reason](dataset, monkeypatch)

    assert reason in made_before.explain().reasons[0]
    compare(lambda: dataset, drain, path="not native", batch_size=8)


def test_global_settings_that_change_the_result(dataset):
    torch.set_default_dtype(torch.float64)
    try:
        compare(dataset, drain, path="not native", batch_size=8)
    finally:
        torch.set_default_dtype(torch.float32)
    dataset.transform = v2.Compose([v2.Resize((4, 4)), v2.ToImage()])
    with tv_tensors.set_return_type("TVTensor"):
        compare(dataset, drain, path="not native", batch_size=8)
    with torch.device("meta"):
        assert "default device" in DataLoader(dataset).explain().reasons[0]


@pytest.mark.parametrize("options", [{"collate_fn": list}, {"batch_size": None}], ids=str)
def test_other_collation_is_left_to_stock(dataset, options):
    compare(dataset, drain, path="not native", **options)


def test_a_torchvision_that_behaves_otherwise_is_noticed(dataset, monkeypatch):
    vertical = known.OPS["RandomVerticalFlip"]
    monkeypatch.setitem(known.OPS, "RandomHorizontalFlip", vertical)
    monkeypatch.setattr(selfcheck, "_flaw", selfcheck._flaw.__wrapped__)
    loader, _ = compare(dataset, drain, path="not native", batch_size=8)
    assert "differs from the native one" in loader.explain().reasons[0]


def test_a_pillow_that_decodes_otherwise_gets_the_files(dataset, monkeypatch):
    monkeypatch.setattr(_core, "decode", lambda file: bytes(19 * 21 * 4))
    monkeypatch.setattr(library_probes, "native_formats", library_probes.native_formats.__wrapped__)
    loader, _ = compare(dataset, drain, batch_size=8, num_workers=1)
    assert loader.stats().fallback_files == 45
    assert "decodes JPEG, PNG, WEBP" in str(loader.explain())


def test_unproved_code_runs_only_in_workers(dataset, tmp_path):
    def record(value):
        (tmp_path / str(os.getpid())).touch()
        return value

    dataset.transform.transforms.append(record)
    for options in ({"collate_fn": record}, {"worker_init_fn": record}):
        loader = DataLoader(dataset, batch_size=8, num_workers=1, **options)
        loader.explain()
        assert len(list(loader)) == 6
        dataset.transform = training_chain()
    assert loader.stats().native_batches == 6
    assert len(os.listdir(tmp_path)) > 1
    assert str(os.getpid()) not in os.listdir(tmp_path)


def own(worker_id):
    return data.get_worker_info().dataset


def only_the_second(worker_id):
    if worker_id == 1:
        step(own(worker_id), 1).p = 1.0


def fail(worker_id):
    raise KeyError(worker_id)


EFFECTS = {
    "transform": only_the_second,
    "samples": lambda worker_id: own(worker_id).samples.reverse(),
    "Pillow": lambda _: setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True),
    "directory": lambda _: os.chdir(Path.cwd().parent),
    "dtype": lambda _: torch.set_default_dtype(torch.float64),
    "plugin": lambda _: Image.register_open("OWN", lambda *_: None, lambda prefix: False),
    "NumPy's errors": lambda _: np.seterr(all="raise"),
    "warnings": lambda _: warnings.simplefilter("error", BytesWarning),
    "raises": fail,
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_worker_init_fn_with_effects_gets_real_workers(dataset, effect):
    options = {"batch_size": 8, "num_workers": 2, "worker_init_fn": EFFECTS[effect]}
    loader, _ = compare(dataset, path="not native", explains_late=True, shuffle=True, **options)
    assert "worker_init_fn" in loader.explain().reasons[0]


def test_a_worker_init_fn_that_ends_its_process(dataset):
    loader = DataLoader(dataset, num_workers=1, worker_init_fn=lambda _: os._exit(3))
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(loader)
    assert "ends its process" in loader.explain().reasons[0]


def test_explaining_draws_nothing(dataset):
    before = torch.get_rng_state()
    assert DataLoader(dataset, num_workers=2, shuffle=True).explain().path == "native"
    assert torch.equal(torch.get_rng_state(), before)


def test_a_self_check_that_compares_nothing_fails():
    def refuse(arguments, image_state):
        raise NotNative("no example has a native form")

    with pytest.raises(NotNative, match="could not be compared"):
        require_agreement(v1.RandomInvert, OpRule(refuse, [{}]), False, 3, frozenset())


def test_the_self_check_tries_grey_images_too():
    class WrongForGrey(v1.RandomInvert):
        def forward(self, image):
            result = super().forward(image)
            return image if image.mode == "L" else result

    require_agreement(WrongForGrey, OPS["RandomInvert"], False, 3, frozenset())
    with pytest.raises(NotNative, match="differs from"):
        require_agreement(WrongForGrey, OPS["RandomInvert"], False, 1, frozenset())
