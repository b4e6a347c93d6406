"""`python -m ringloader run script.py args` runs a script with `install()` in force."""

import argparse
import multiprocessing.spawn
import os
import runpy
import sys

from ringloader import install


class _Installer:
    def __reduce__(self) -> tuple[object, ...]:
        return install, ()


def _install_in_spawned_processes() -> None:
    """Such as the ranks that `torch.multiprocessing.spawn` starts. They unpickle this first."""
    prepare = multiprocessing.spawn.get_preparation_data
    extra = {"ringloader": _Installer()}
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | extra


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ringloader")
    run = parser.add_subparsers(dest="command", required=True).add_parser(
        "run", help="run a script with each torch DataLoader loading as ringloader's does"
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="the script is a module")
    run.add_argument("script", nargs=argparse.PARSER, help="and its arguments")
    options = parser.parse_args()
    script = options.script[0]
    if not options.is_module and not os.path.exists(script):
        run.error(f"there is no script {script}")

    install()
    _install_in_spawned_processes()
    sys.argv = options.script
    if options.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = os.path.dirname(os.path.realpath(script))
        runpy.run_path(os.path.abspath(script), run_name="__main__")


if __name__ == "__main__":
    main()
