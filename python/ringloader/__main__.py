"""`python -m ringloader check`, `run` and `info`."""

import argparse
import importlib.util
import os
import sys
import tempfile
import traceback

from ringloader._cli.checking import Settings
from ringloader._cli.info import describe_installation
from ringloader._cli.scripts import put_in_force, run_script


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m ringloader")
    add = parser.add_subparsers(dest="command", required=True).add_parser
    check = add("check", help="compare a script's loaders with stock, time both, and end it")
    check.add_argument("--batches", type=int, default=8, help="how many to compare (default 8)")
    waiting = "for how many seconds the script may go on, to make further loaders (default 10)"
    check.add_argument("--wait", type=float, default=10, help=waiting)
    run = add("run", help="run a script with each torch DataLoader loading as ringloader's does")
    for command in (check, run):
        command.add_argument("-m", dest="is_module", action="store_true", help="run a module")
        command.add_argument("script", nargs=argparse.PARSER, help="and its arguments")
    add("info", help="print what a bug report needs")
    return parser


def _check(options: argparse.Namespace) -> int:
    descriptor, verdicts = tempfile.mkstemp(prefix="ringloader-")
    os.close(descriptor)
    checker = put_in_force(Settings(options.batches, options.wait, verdicts))
    assert checker is not None
    checker.is_first_process, has_failed = True, False
    try:
        run_script(options.script, options.is_module)
    except SystemExit as exit:
        if has_failed := bool(exit.code):
            print(f"ringloader: the script has exited with {exit.code}", file=sys.stderr)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        has_failed = True
    if not has_failed:
        checker.check_the_rest()
    return checker.finish() or 2 * has_failed


def main() -> None:
    options = (parser := _parser()).parse_args()
    if options.command == "info":
        return print(describe_installation())
    script = options.script[0]
    if options.is_module and importlib.util.find_spec(script.partition(".")[0]) is None:
        parser.error(f"there is no module {script}")
    if not options.is_module and not os.path.exists(script):
        parser.error(f"there is no script {script}")
    if options.command == "run":
        put_in_force(None)
        return run_script(options.script, options.is_module)
    if options.batches < 1 or not options.wait >= 0:
        parser.error("--batches should be 1 or more, and --wait 0 or more")
    sys.exit(_check(options))


if __name__ == "__main__":
    main()
