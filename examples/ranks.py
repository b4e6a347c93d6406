"""Trains on several ranks, and goes on in mid-epoch when it is started again.

torchrun --standalone --nproc-per-node 2 examples/ranks.py FOLDER CHECKPOINT
"""

import argparse
import functools
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DistributedSampler
from torchvision.datasets import ImageFolder
from train import TRANSFORM, small_network

import ringloader


def make_loader(arguments: argparse.Namespace, device: torch.device) -> ringloader.DataLoader[Any]:
    make = functools.partial(ImageFolder, arguments.folder, TRANSFORM)
    remote = ringloader.Ray(arguments.ray_workers) if arguments.ray_workers else None
    dataset = remote.dataset(make) if remote else make()
    return ringloader.DataLoader(
        dataset,
        arguments.batch_size,
        sampler=DistributedSampler(dataset),
        num_workers=arguments.ray_workers or 4,
        persistent_workers=True,
        device=device,
        remote=remote,
    )


def save(path: Path, shared: dict[str, Any], loader: ringloader.DataLoader[Any]) -> None:
    """Each rank has its own place and its own generator, and rank 0 writes them all."""
    ranks = [None] * dist.get_world_size()
    own = {"loader": loader.state_dict(), "torch": torch.get_rng_state()}
    if torch.cuda.is_available():
        own["cuda"] = torch.cuda.get_rng_state()
    dist.all_gather_object(ranks, own)
    if dist.get_rank() == 0:
        torch.save({**shared, "ranks": ranks}, partial := path.with_suffix(".part"))
        partial.replace(path)


def train(arguments: argparse.Namespace, device: torch.device) -> None:
    rank = dist.get_rank()
    torch.manual_seed(rank)
    loader = make_loader(arguments, device)
    model = nn.parallel.DistributedDataParallel(small_network(arguments.classes).to(device))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    first_epoch = step = 0
    if arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        own = saved["ranks"][rank]
        loader.load_state_dict(own["loader"])
        torch.set_rng_state(own["torch"])
        if "cuda" in own:
            torch.cuda.set_rng_state(own["cuda"])
        first_epoch, step = saved["epoch"], saved["step"]

    for epoch in range(first_epoch, arguments.epochs):
        loader.sampler.set_epoch(epoch)
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if (step := step + 1) % arguments.save_every == 0:
                states = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
                save(arguments.checkpoint, {"epoch": epoch, "step": step, **states}, loader)
                if rank == 0:
                    print(f"epoch {epoch}  step {step}  loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with one folder of images for each class")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--ray-workers", type=int, default=0, help="actors for each rank")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=4)
    arguments = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(arguments, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
