"""SPDL's thread pipeline. FFmpeg decodes, and crops, flips and resizes before converting to RGB."""

import math
import random
from collections.abc import Iterator
from typing import Any

import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

from peers.job import MEAN, SIZE, STD, Epoch, Job

_SCALE = f"scale={SIZE}:{SIZE}:flags=bilinear"
_GAIN = 1 / (255 * torch.tensor(STD).view(3, 1, 1))
_OFFSET = -(torch.tensor(MEAN) / torch.tensor(STD)).view(3, 1, 1)


def _random_crop(width: int, height: int) -> str:
    """A filter with RandomResizedCrop's distribution, which SPDL does not provide."""
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        aspect = (4 / 3) ** random.uniform(-1, 1)
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            return f"crop={w}:{h}:{random.randint(0, width - w)}:{random.randint(0, height - h)}"
    return f"crop={min(width, round(height * 4 / 3))}:{min(height, round(width * 4 / 3))}"


def _collate(samples: list[tuple[Any, int]]) -> tuple[torch.Tensor, torch.Tensor]:
    frames, labels = map(list, zip(*samples, strict=True))
    pixels = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
    images = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    return images.mul_(_GAIN).add_(_OFFSET), torch.tensor(labels)


def build(job: Job, threads: int, task: str) -> Epoch:
    """`task` is what one thread takes at a time: an "image" or a "batch"."""
    torch.set_num_threads(1)
    order = "completion" if job.training else "input"

    def decode(sample: tuple[str, int]) -> tuple[Any, int]:
        packets = spdl.io.demux_image(sample[0])
        filters = [_SCALE]
        if job.training:
            flip = ["hflip"] * random.getrandbits(1)  # It costs more after the resize.
            filters = [_random_crop(packets.width, packets.height), *flip, _SCALE]
        description = spdl.io.get_video_filter_desc(filter_desc=",".join(filters))
        return spdl.io.decode_packets(packets, filter_desc=description), sample[1]

    def load_batch(samples: list[tuple[str, int]]) -> tuple[torch.Tensor, torch.Tensor]:
        return _collate([*map(decode, samples)])

    def epoch() -> Iterator[Any]:
        samples = random.sample(job.samples, len(job.samples)) if job.training else job.samples
        builder = PipelineBuilder().add_source(samples)
        if task == "image":
            builder = builder.pipe(decode, concurrency=threads, output_order=order)
        finish = _collate if task == "image" else load_batch
        builder = builder.aggregate(job.batch_size)
        builder = builder.pipe(finish, concurrency=threads, output_order=order)
        pipeline = builder.add_sink(3).build(num_threads=threads)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch
