"""DALI with every operator on the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types

from peers.job import MEAN, SIZE, STD, Epoch, Job


def _graph(job: Job) -> tuple[Any, Any]:
    files, labels = map(list, zip(*job.samples, strict=True))
    encoded, labels = fn.readers.file(files=files, labels=labels, shuffle_after_epoch=job.training)
    decode = fn.decoders.image_random_crop if job.training else fn.decoders.image
    images = decode(encoded, device="cpu", adjust_orientation=False)
    images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
    images = fn.crop_mirror_normalize(
        images,
        dtype=types.FLOAT,
        output_layout="CHW",
        mean=[255 * value for value in MEAN],
        std=[255 * value for value in STD],
        mirror=fn.random.coin_flip() if job.training else 0,
    )
    return images, labels


def build(job: Job, threads: int, prefetch: int) -> Epoch:
    pipeline = Pipeline(job.batch_size, threads, device_id=None, prefetch_queue_depth=prefetch)
    with pipeline:
        pipeline.set_outputs(*_graph(job))
    batches = len(job.samples) // job.batch_size
    started = False

    # `Pipeline.run` would prefetch into the next epoch, so each batch is scheduled here.
    def epoch() -> Iterator[Any]:
        nonlocal started
        for _ in range(prefetch if started else 1):  # The very first call fills the queue.
            pipeline.schedule_run()
        started = True
        for number in range(batches):
            yield [np.asarray(output.as_tensor()) for output in pipeline.share_outputs()]
            pipeline.release_outputs()
            if number + prefetch < batches:
                pipeline.schedule_run()

    return epoch
