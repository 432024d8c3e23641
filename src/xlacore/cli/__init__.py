"""The `xlacore` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from xlacore import __version__
from xlacore.backends.compiler import STAGES
from xlacore.cli import commands
from xlacore.cli.progress_bar import showing_progress
from xlacore.errors import XlaError
from xlacore.forking import exit_without_waiting
from xlacore.remote import command as serve


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


class _PrintCMakeFolder(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(Path(__file__).parents[1] / "cmake")
        parser.exit()


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="xlacore", description="Compiles and runs StableHLO, JAX exports and HLO.")
    parser.add_argument("--version", action="version", version=f"xlacore {__version__}")
    parser.add_argument(
        "--cmake-dir", action=_PrintCMakeFolder, nargs=0, help="print the folder for CMake's find_package"
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], int | None], summary: str, program: bool = True
    ) -> _Parser:
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(run=run)
        if program:
            subparser.add_argument(
                "program", type=Path, metavar="PROGRAM", help="StableHLO, a JAX export, HLO text or a snapshot"
            )
            subparser.add_argument(
                "--shape",
                action="append",
                default=[],
                metavar="f32[8,19]",
                help="once for each parameter, in order: fixes symbolic sizes",
            )
            subparser.add_argument("--platform", metavar="P", help="cpu, cuda, interpreter, or an installed one")
        return subparser

    run = command("run", commands.run, "run a program, and print or save its results")
    bench = command("bench", commands.bench, "time a program's compilation, its runs and its kernels")
    for subparser in (run, bench):
        add = subparser.add_argument
        add("arguments", type=Path, nargs="*", metavar="ARG.npy", help="the arrays that it takes, or an .npz of them")
        add(
            "--random", action="store_true", default=subparser is bench, help="make up the arguments that are not given"
        )
        add("--seed", type=int, default=0, metavar="N", help="for --random and the program's own random numbers")
        add("--trace", type=Path, metavar="OUT.json", help="save each call of a kernel, as a trace that Perfetto opens")
    run.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the results instead of printing them")
    run.add_argument("--profile", action="store_true", help="print the time of each kernel to standard error")
    add = command("show", commands.show, "print a program at one stage of its compilation").add_argument
    add("--stage", choices=STAGES, default="hlo", help="default: %(default)s")
    add = command("compile", commands.compile_object, "compile a program for C, with the header NAME.h").add_argument
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="NAME.o, libNAME.so or libNAME.a",
    )
    add("--triple", metavar="T", help="such as aarch64-linux-gnu or wasm32 (default: this host's)")
    add("--cpu", metavar="C", help="an LLVM processor name, or native (default: the triple's baseline)")
    add("--features", metavar="F", help="LLVM's, such as +avx2,+fma")
    add("--relocation-model", metavar="M", help="pic or static")
    serve.add_arguments(command("serve", serve.run, "serve clients over gRPC", program=False))
    command("devices", commands.devices, "list the platforms and their devices", program=False)
    add = command("cache", commands.cache, "describe the disk cache of compiled programs", program=False).add_argument
    add("--clear", action="store_true", help="empty it")
    return parser, subparsers.choices


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. Any fault of the input is one line on standard error."""
    parser, subparsers = _parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in subparsers:  # Only a parser without subcommands lets options stand between files.
        options = subparsers[words[0]].parse_intermixed_args(words[1:])
    else:
        options = parser.parse_args(words)
    try:
        with showing_progress() if "program" in options else contextlib.nullcontext():
            status = options.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        exit_without_waiting(128 + signal.SIGINT)
        return 128 + signal.SIGINT
    except OSError as error:
        return _report(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (XlaError, MemoryError, ImportError) as error:
        return _report(str(error) or "out of memory")
    return status


def _report(message: str) -> int:
    line = "".join(character if character.isprintable() else " " for character in message)
    print(f"xlacore: error: {line}", file=sys.stderr)
    return 1
