"""Feeds the tracer the bytecode of other releases of Python that are installed."""

import functools
import glob
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ringloader._plan.script import models
from ringloader._plan.tracer import interpreter


def other_pythons():
    folders = [
        "/usr/bin",
        os.path.expanduser("~/.pyenv/versions/*/bin"),
    ]
    found = {
        minor: path
        for minor in range(10, 20)
        for folder in folders
        for path in glob.glob(f"{folder}/python3.{minor}")
        if minor != sys.version_info.minor
    }
    return [pytest.param(path, id=f"3.{minor}") for minor, path in found.items()]


_DISASSEMBLE = """
import dis, pickle, sys
def walk(code):
    rows = []
    for i in dis.get_instructions(code):
        value = code.co_consts[i.arg] if i.opname == "KW_NAMES" else i.argval
        plain = None if isinstance(value, type(code)) or callable(value) else value
        arg = -dis.stack_effect(i.opcode) if i.opname == "END_FOR" else i.arg
        rows.append(dict(opname=i.opname, arg=arg, argval=plain, argrepr=i.argrepr, offset=i.offset))
    yield (code.co_name, code.co_firstlineno), rows
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            yield from walk(inner)
code = compile(sys.stdin.read(), "source", "exec")
pickle.dump(dict(walk(code)), sys.stdout.buffer, 4)
"""


@functools.cache
def disassemble(python, source):
    command = [python, "-I", "-S", "-c", _DISASSEMBLE]
    done = subprocess.run(command, input=source.encode(), capture_output=True, check=True)
    return pickle.loads(done.stdout)


def use_bytecode_of(python, monkeypatch):
    own = interpreter.instructions_of

    def instructions(code):
        if code.co_filename == models.__file__:  # It has comprehensions.
            return own(code)
        with open(code.co_filename) as file:
            rows = disassemble(python, file.read())[code.co_name, code.co_firstlineno]
        return [SimpleNamespace(**row) for row in rows]

    monkeypatch.setattr(interpreter, "instructions_of", instructions)
