"""What `stats()` suggests for a bottleneck."""

import os
from typing import Any

from torch.utils.data import IterableDataset

from ._options import fetch_threads_of, remote_of


def _for_storage(loader: Any, is_native: bool, uses_network: bool) -> str:
    if uses_network:
        return "give the Storage a cache_dir or more buffer_bytes, or move closer to the data"
    if is_native:
        return "use a faster disk"
    if isinstance(loader.dataset, IterableDataset):
        return "overlap more reads with more workers, or with interleave() over several loaders"
    if (threads := fetch_threads_of(loader)) > 1:
        return f"raise fetch_threads from {threads}, or use faster storage"
    return (
        "your code mostly waits, so pass fetch_threads=16 if it is thread-safe, or raise "
        "num_workers, to overlap more reads"
    )


def advice_on(bottleneck: str | None, loader: Any, is_native: bool, uses_network: bool) -> str:
    if bottleneck is None:
        return "No batch has been loaded yet."
    if (workers := loader.num_workers) == 0:
        parallel = "set num_workers to 1 or more, so that loading overlaps training"
    elif remote_of(loader) is not None:
        parallel = "give ringloader.Ray more cpus, or more workers and as many num_workers"
    elif is_native:
        parallel = "give this process more cores"
    elif workers < (cores := len(os.sched_getaffinity(0))):
        parallel = f"raise num_workers towards the {cores} cores"
    else:
        parallel = "give this process more cores and workers"
    name, remedy = {
        "consumer": ("the consumer", "the loader keeps up, so speed up the training step"),
        "storage": ("storage", _for_storage(loader, is_native, uses_network)),
        "decoding": ("decoding", f'try cache="pixels", store smaller images, or {parallel}'),
        "augmenting": ("augmenting", f"use a smaller output size, or {parallel}"),
        "gathering": ("gathering from memory", "use larger batches or a smaller dtype"),
        "python": ("Python code", f"see what explain() says keeps it there, or {parallel}"),
        "transfer": ("transfer from the workers", "return fewer Python objects, as arrays"),
        "start-up": ("starting workers", "pass persistent_workers=True"),
    }[bottleneck]
    return f"The bottleneck is {name}: {remedy}."
