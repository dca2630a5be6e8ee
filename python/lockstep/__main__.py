"""`lockstep status` and `lockstep trace`, for those who installed only the Python package."""

import argparse
import ctypes
import os
import shutil
import sys
from ctypes import c_char_p, c_int, c_void_p
from pathlib import Path

from lockstep._library import lib, take_message

# Those of the C program of the same name, which this script may hide on the PATH.
_OTHER_COMMANDS = ("train", "eval", "generate", "tokenize", "run", "bench")


def _process_id(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f'"{text}" is not a process id')
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lockstep", description="Finds out what a job is doing.")
    parser.add_argument(
        "--version", action="version", version=f"lockstep {lib.ls_version().decode()}"
    )
    commands = parser.add_subparsers(dest="command", required=True)

    about = "show where each rank of a running job is, and who waits for whom"
    status = commands.add_parser("status", help=about, description=about)
    status.add_argument(
        "pid",
        metavar="PID",
        nargs="?",
        type=_process_id,
        default=0,
        help="a rank, or anything that started ranks (default: all your jobs on this host)",
    )
    status.add_argument(
        "--dump", metavar="DIR", type=os.fsencode, help="also write each rank's latest calls there"
    )

    about = "say from a job's dumps what went wrong, and write a timeline for Perfetto"
    trace = commands.add_parser("trace", help=about, description=about)
    trace.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=os.fsencode,
        help="the dumps (default: those of the job that dumped last)",
    )
    trace.add_argument(
        "--out",
        metavar="FILE",
        type=os.fsencode,
        default="",
        help="where the timeline goes (default: timeline.json in DIR)",
    )
    return parser


def _hand_over_to_the_c_program() -> str:
    """Returns, with the reason, only if there is none."""
    for folder in os.get_exec_path():
        program = shutil.which("lockstep", path=folder)
        if program is not None:
            with Path(program).open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    os.execv(program, ["lockstep", *sys.argv[1:]])
    return f"`{sys.argv[1]}` belongs to the C program, which `make install` builds from the source"


def main() -> int:
    parser = _parser()
    if sys.argv[1:] and sys.argv[1] in _OTHER_COMMANDS:
        parser.error(_hand_over_to_the_c_program())
    arguments = parser.parse_args()
    stdout = c_void_p.in_dll(ctypes.CDLL(None), "stdout")
    if arguments.command == "status":
        failure = lib.ls_job_status(c_int(arguments.pid), c_char_p(arguments.dump), stdout)
    else:
        failure = lib.ls_job_trace(c_char_p(arguments.folder), c_char_p(arguments.out), stdout)
    lib.fflush(stdout)
    if failure:
        print(f"lockstep: {take_message()}", file=sys.stderr)
    return 1 if failure else 0


if __name__ == "__main__":
    sys.exit(main())
