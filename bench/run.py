"""Runs stock and ringloader side by side, and prints a table."""

import argparse
import dataclasses
import json
import logging
import os
import pkgutil
import platform
import re
import runpy
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from measure import CORES, Row
from ringloader import _core

# A group imports only its own packages, so some can run where few are installed.
GROUPS = {
    "speed": "images:speed",
    "caches": "caches:caches",
    "filling": "caches:filling",
    "second-run": "caches:second_run",
    "cameras": "cameras:cameras",
    "large": "cameras:large",
    "ranks": "ranks:ranks",
    "cold": "caches:cold",
    "serial": "serial:serial",
    "scaling": "images:scaling",
    "stalls": "images:stalls",
    "memory": "memory:memory",
    "array": "memory:large_array",
    "small": "in_memory:small",
    "recipes": "recipes:recipes",
    "sizes": "sizes:sizes",
    "census": "without_images:census",
    "arrow": "without_images:arrow",
    "hybrid": "python_code:hybrid",
    "libraries": "libraries:libraries",
    "hybrid-memory": "libraries:memory",
    "overhead": "python_code:overhead",
    "metering": "python_code:metering",
    "cpp": "libtorch:cpp",
    "gpu": "gpu:gpu",
    "network": "network:files",
    "shards": "shards:shards",
    "https": "network:https",
    "waiting": "network:waiting",
    "remote": "remote:remote",
}
# These run others' clients and servers, some of which would contact outside addresses.
ON_LOOPBACK = {"libraries", "network", "shards", "https", "waiting", "remote"}


def default_photographs(scratch: Path) -> Path:
    if data := os.environ.get("RINGLOADER_TEST_DATA"):
        return Path(data) / "imagenet-250"
    examples = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "photographs.py"))
    return examples["write_image_folder"](scratch / "scikit-image")


def machine() -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": CORES,
        "vector_target": _core.vector_targets()[0],
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "torchvision", "pillow")},
    }


def print_row(row: Row) -> None:
    peer, ours = (f"{n:,.0f}" if n >= 100 else f"{n:.2f}" for n in (row.peer, row.ours))
    cells = f"{row.name:<42} | {row.unit:<10} | {peer:>11} | {ours:>11} | {row.ratio:>6.2f}"
    print(f"| {cells} | {row.cache:<6} | {row.peer_setting} |", flush=True)


def rows_of(group: str, source: Path, scratch: Path) -> Iterator[Row]:
    if group not in ON_LOOPBACK or [name for _, name in socket.if_nameindex()] == ["lo"]:
        yield from pkgutil.resolve_name(GROUPS[group])(source, scratch)
        return
    results, launcher = (
        scratch / "rows.json",
        Path(__file__).parents[1] / "scripts" / "loopback-only.sh",
    )
    command = [launcher, sys.executable, __file__, group, "--data", source, "--json", results]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    yield from (Row(**row) for row in json.loads(results.read_text())["rows"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--data", type=Path, help="an image folder")
    parser.add_argument("--json", type=Path, help="where to write the results as well")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}; there are {', '.join(GROUPS)}")
    os.environ["PYTHONWARNINGS"] = "ignore:This DataLoader will create"
    warnings.filterwarnings("ignore", "This DataLoader will create")
    logging.getLogger("ringloader").setLevel(logging.ERROR)

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        source = arguments.data or default_photographs(Path(scratch))
        setting = {**machine(), "photographs": source.name}
        print(", ".join(f"{key} {value}" for key, value in setting.items()), end="\n\n")
        print(f"| {'':<42} | unit       | {'peer':>11} |  ringloader |  ratio | cache  | peer |")
        print(f"|{'-' * 44}|{'-' * 12}|{'-' * 12}:|{'-' * 12}:|-------:|--------|------|")
        for group in arguments.groups or GROUPS:
            for row in rows_of(group, source, Path(scratch)):
                print_row(row)
                rows.append(dataclasses.asdict(row))
    if arguments.json:
        arguments.json.write_text(json.dumps({"setting": setting, "rows": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
