"""Runs ringloader and other image loaders in turns, and prints a table."""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

from torchvision.datasets import ImageFolder

from inputs import BATCH_SIZE, EPOCH_FILES, copied
from peers import report
from peers.catalogue import BASELINE, PEERS
from peers.contender import Contender
from peers.job import Job
from run import default_photographs, machine

_BUILD = Path(__file__).parents[2] / "build"


def parse_arguments() -> argparse.Namespace:
    adapters = list(dict.fromkeys(peer.adapter for peer in PEERS))
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__)
    parser.add_argument("peers", nargs="*", help=f"some of {', '.join(adapters)}; by default all")
    parser.add_argument("--data", type=Path, help="an image folder of JPEG files")
    parser.add_argument("--json", type=Path, help="where to write the results as well")
    parser.add_argument(
        "--environments", type=Path, default=_BUILD / "peers", help="where the peers are installed"
    )
    parser.add_argument("--rounds", type=int, default=7, help="timed epochs for each peer")
    parser.add_argument(
        "--smoke", action="store_true", help="only check that all runs: short epochs, no tuning"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.peers) - set(adapters):
        parser.error(f"there is no peer {unknown.pop()}; there are {', '.join(adapters)}")
    if arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}; expected 1 or more")
    arguments.peers = arguments.peers or adapters
    return arguments


def race(job: Job, arguments: argparse.Namespace) -> list[report.Result]:
    """All take turns, so that a drift in the machine's speed hits all."""
    logs = _BUILD / "peer-logs"
    logs.mkdir(parents=True, exist_ok=True)
    contenders = [
        Contender(peer, job, arguments.environments.resolve(), logs)
        for peer in PEERS
        if peer is BASELINE or peer.adapter in arguments.peers
    ]
    with contextlib.ExitStack() as stack:
        for contender in contenders:
            stack.callback(contender.close)
            print(f"preparing {contender.result.name}", file=sys.stderr)
            contender.prepare(trials=0 if arguments.smoke else 2)
        os.sync()  # Converted files are not to be written back during a turn.
        for number in range(1 if arguments.smoke else arguments.rounds):
            print(f"round {number + 1}", file=sys.stderr)
            for contender in contenders:
                contender.take_turn()
    results = [contender.result for contender in contenders]
    for result in results:
        result.summarise(len(job.samples), baseline=results[0])
    return results


def main() -> None:
    arguments = parse_arguments()
    files = 4 * BATCH_SIZE if arguments.smoke else EPOCH_FILES
    with tempfile.TemporaryDirectory() as scratch:
        source = arguments.data or default_photographs(Path(scratch))
        root = copied(source, Path(scratch, "originals"), files)
        results = race(Job(str(root), ImageFolder(root).samples, BATCH_SIZE, scratch), arguments)

    setting = {**machine(), "photographs": source.name, "files": files, "batch": BATCH_SIZE}
    print(", ".join(f"{key} {value}" for key, value in setting.items()), end="\n\n")
    print(report.table(results), *report.cautions(results), sep="\n\n")
    if arguments.json:
        rows = [*map(dataclasses.asdict, results)]
        arguments.json.write_text(json.dumps({"setting": setting, "rows": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
