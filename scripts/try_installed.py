"""Tries an installed ringloader as the README's first example does, from files and over HTTPS.

Its arguments are modules to import first, in that order. It needs the package trustme. With
--trust-system it adds its own authority to the system's, so use that only in a disposable root.
"""

import functools
import http.server
import importlib
import os
import ssl
import sys
import tempfile
import threading
from pathlib import Path

for module in (argument for argument in sys.argv[1:] if not argument.startswith("--")):
    importlib.import_module(module)

import numpy as np  # noqa: E402
import torch  # noqa: E402
import trustme  # noqa: E402
from PIL import Image  # noqa: E402
from torchvision import transforms  # noqa: E402
from torchvision.datasets import ImageFolder  # noqa: E402

import ringloader  # noqa: E402


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def write_images(root: Path) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (24, 30, 40, 3), np.uint8)
    for number, small in enumerate(pixels):
        (folder := root / str(number % 2)).mkdir(exist_ok=True)
        name = f"{number}.{('jpg', 'png', 'webp')[number % 3]}"
        Image.fromarray(small).resize((400, 300)).save(folder / name, progressive=number > 11)


def serve(root: Path) -> str:
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    if "--trust-system" in sys.argv:
        authority.cert_pem.write_to_path(ssl.get_default_verify_paths().cafile, append=True)
    else:
        os.environ["REQUESTS_CA_BUNDLE"] = str(root / "authority.pem")
        authority.cert_pem.write_to_path(os.environ["REQUESTS_CA_BUNDLE"])
    handler = functools.partial(Quiet, directory=root)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["no_proxy"] = "*"
    return f"https://127.0.0.1:{server.server_port}"


def epoch(cls: type, dataset: object) -> tuple[list[torch.Tensor], object]:
    torch.manual_seed(0)
    loader = cls(dataset, batch_size=8, shuffle=True, num_workers=2)
    return [field for batch in loader for field in batch], loader


def main(root: Path) -> None:
    write_images(root)
    crop, flip = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    folder = ImageFolder(root, transforms.Compose([crop, flip, transforms.ToTensor(), normalize]))
    expected, _ = epoch(torch.utils.data.DataLoader, folder)
    server = serve(root)
    urls = [path.replace(str(root), server) for path, _ in folder.samples]
    remote = ringloader.datasets.ImageList(urls, folder.targets, folder.transform)
    for name, dataset in {"files": folder, "HTTPS": remote}.items():
        fields, loader = epoch(ringloader.DataLoader, dataset)
        stats = loader.stats()
        if (stats.native_batches, stats.fallback_files) != (3, 0):
            sys.exit(f"{name}: not all was native\n{loader.explain()}")
        if not all(torch.equal(*pair) for pair in zip(fields, expected, strict=True)):
            sys.exit(f"{name}: the batches differ from stock's")
        print(f"{name}: native, and equal to stock")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
