"""Runs the user's script, with a command in force there and in each Python that it starts."""

import functools
import json
import os
import runpy
import sys
from pathlib import Path

from ringloader._install import install
from .checking import Checker, Settings

_VARIABLE = "RINGLOADER_COMMAND"
_STARTUP = str(Path(__file__).with_name("startup"))


@functools.cache
def _start(command: str) -> Checker | None:
    """A command is "run", or the settings of `check` as JSON."""
    if command == "run":
        install()
        return None
    return Checker(Settings(*json.loads(command)))


def take_effect() -> Checker | None:
    return _start(os.environ[_VARIABLE]) if _VARIABLE in os.environ else None


def put_in_force(settings: Settings | None) -> Checker | None:
    """`check` with those settings, or else `run`."""
    os.environ[_VARIABLE] = "run" if settings is None else json.dumps(settings)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, os.getenv("PYTHONPATH")]))
    return take_effect()


def run_script(arguments: list[str], is_module: bool) -> None:
    sys.argv, script = arguments, arguments[0]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(os.path.abspath(script), run_name="__main__")
