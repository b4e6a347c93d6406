"""Trains with batches from a Ray cluster: the one that runs here, or that RAY_ADDRESS names."""

import argparse

import torch
from torch import nn
from torchvision.datasets import ImageFolder
from train import TRANSFORM, small_network

import ringloader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="an image folder, by its absolute path on the CPU nodes")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--classes", type=int, default=1000)
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = ringloader.DataLoader(
        lambda: ImageFolder(arguments.folder, TRANSFORM),  # It runs only in the actors.
        batch_size=32,
        shuffle=True,
        persistent_workers=True,
        device=device,
        remote=ringloader.Ray(workers=arguments.workers),
    )
    print(loader.explain())

    model = small_network(arguments.classes).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(arguments.epochs):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch}  loss {loss.item():.3f}")
    print(loader.stats())


if __name__ == "__main__":
    main()
