"""Runs the C++ loader, and the Python loader that it is to equal."""

import json
import subprocess

import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode

from parity import drain, training_chain
from ringloader import _core
from ringloader._compat import library_probes

TYPES = {"Byte": torch.uint8, "Bool": torch.bool, "Long": torch.int64, "Float": torch.float32}
TYPES |= {"Half": torch.float16, "BFloat16": torch.bfloat16}
BICUBIC = InterpolationMode.BICUBIC


def halved(dtype):
    normalize = v1.Normalize([0, 0.5, 0.2], [1e3, 7e-6, 0.3])
    return [v1.CenterCrop(24), v1.ToTensor(), normalize, v1.ConvertImageDtype(dtype)]


# As in tests/cpp/dump_batches.cpp.
CHAINS = {
    "training": training_chain().transforms,
    "validation": [v1.Resize(20), v1.CenterCrop(16), v1.ToTensor(), v1.Normalize([0.5], [0.3])],
    "padded": [
        v1.RandomCrop((30, 50), (1, 3), pad_if_needed=True, fill=(1, 2, 3)),
        v1.RandomCrop(32, 4, padding_mode="reflect"),
        v1.ToTensor(),
        v1.RandomVerticalFlip(0.3),
    ],
    "options": [
        v1.Resize(21, InterpolationMode.NEAREST, max_size=30),
        v1.RandomResizedCrop((9, 20), (0.3, 0.9), (0.37, 1.9), InterpolationMode.BICUBIC),
        v1.Resize((5, 19), InterpolationMode.BICUBIC),
        v1.PILToTensor(),
    ],
    "warps": [
        v1.Pad((1, 2), (9, 8, 7)),
        v1.RandomRotation(40, BICUBIC, expand=True, fill=(1, 2, 3)),
        v1.RandomAffine((-5, 20), (0.2, 0.1), (0.7, 1.4), (-9, 9, -20, 20), BICUBIC),
        v1.RandomAffine(0, shear=15, center=(3, 4)),
        v1.RandomPerspective(0.3, 0.8),
        v1.Resize((20, 24), InterpolationMode.LANCZOS),
        v1.PILToTensor(),
    ],
    "colours": [
        *(v1.Resize((64, 64)), v1.ColorJitter(0.4, (0.5, 1.2), 0, 0.1), v1.RandomGrayscale(0.2)),
        *(v1.RandomInvert(), v1.RandomSolarize(99.5, 0.3), v1.RandomPosterize(5)),
        *(v1.RandomAutocontrast(), v1.RandomEqualize(0.2), v1.RandomAdjustSharpness(1.7)),
        *(v1.GaussianBlur((9, 5)), v1.PILToTensor(), v1.RandomErasing(value=(1, 20, 3))),
    ],
    "policies": [
        *(v1.TrivialAugmentWide(), v1.RandAugment(3, fill=9), v1.AutoAugment()),
        v1.AutoAugment(v1.AutoAugmentPolicy.CIFAR10, BICUBIC),
        *(v1.AutoAugment(v1.AutoAugmentPolicy.SVHN), v1.CenterCrop(24), v1.PILToTensor()),
    ],
    "choices": [
        v1.Grayscale(),
        v1.RandomApply([v1.RandomInvert(1), v1.RandomVerticalFlip()], 0.6),
        v1.RandomChoice([v1.Pad(3), v1.Compose([v1.Resize(9), v1.Pad(1)])], [0.3, 0.6]),
        v1.RandomOrder([v1.Resize((8, 8)), v1.ColorJitter(contrast=0.9), v1.RandomInvert()]),
        *(v1.ToTensor(), v1.RandomErasing(), v1.Normalize([0.5], [0.3]), v1.RandomErasing(value=7)),
    ],
    "float16": halved(torch.float16),
    "bfloat16": halved(torch.bfloat16),
}


def run_cpp(build, folder, source, chain, **options):
    pillow = 13 if library_probes.Pillow_resize.require() is _core.PassOrder.when_cheaper else 12
    words = [f"{name}={int(value)}" for name, value in {**options, "pillow": pillow}.items()]
    program, output = build / "tests" / "cpp" / "dump_batches", folder / "batches"
    subprocess.run([program, output, source, chain, *words], check=True)
    with output.open("rb") as file:
        return [_read_batch(line, file) for line in iter(file.readline, b"")]


def _read_batch(line, file):
    if line.startswith(b"!"):
        return line[1:].decode()
    fields = []
    for _ in range(int(line)):
        name, shape = file.readline().decode().split(" ", 1)
        fields.append(torch.empty(json.loads(shape), dtype=TYPES[name]))
        file.readinto(fields[-1].view(torch.uint8).numpy())
    return fields


def from_python(cls, dataset, seed=0, streams=1, rank=0, world_size=1, epochs=2, **options):
    """As docs/cpp.md says."""
    if world_size > 1:
        shuffle = options.pop("shuffle", False)
        options["sampler"] = data.DistributedSampler(dataset, world_size, rank, shuffle, seed)
    generator = torch.Generator().manual_seed(seed + rank)
    loader, batches = cls(dataset, num_workers=streams, generator=generator, **options), []
    for epoch in range(epochs):
        if world_size > 1:
            loader.sampler.set_epoch(epoch)
        batches += drain(loader)
    assert cls is data.DataLoader or loader.stats().native_batches > 0
    return batches
