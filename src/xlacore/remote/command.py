"""`xlacore serve`."""

from __future__ import annotations

import argparse
import importlib
import os
import secrets
import signal
import threading
from pathlib import Path
from queue import SimpleQueue

from xlacore.cancelling import wait_until
from xlacore.errors import InvalidArgumentError
from xlacore.remote import TOKEN_VARIABLE, require_grpc

_STOP_SECONDS = 5.0
_LIMITS = {
    "max_memory": "bytes of host memory for all clients' data (default: three quarters of what the process may use)",
    "max_program_bytes": "bytes in one program, with its constants (default: 4 GiB)",
    "max_instructions": "instructions in one program (default: 2000000)",
    "max_clients": "clients at once (default: 64)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="any but a loopback address needs TLS (default: %(default)s)")
    add("--port", type=int, default=0, help="default: a free one")
    add("--tls-cert", type=Path, metavar="PEM", help="the server's certificate chain")
    add("--tls-key", type=Path, metavar="PEM", help="its private key")
    add("--allow-custom-call", action="append", default=[], metavar="NAME", help="let programs call this target")
    add("--import", action="append", default=[], dest="modules", metavar="MODULE", help="one that registers targets")
    add("--platform", help="default: as for a local client")
    add("--replicas", type=int, metavar="N", help="each client's number_of_replicas")
    add("--devices", type=int, metavar="N", help="each client's device_count")
    for name, meaning in _LIMITS.items():
        add(f"--{name.replace('_', '-')}", type=_positive, metavar="N", help=f"the most {meaning}")


def run(arguments: argparse.Namespace) -> int:
    """Serves until SIGTERM or Ctrl-C."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its log lines would come before ours, and say no more.
    require_grpc()
    from xlacore._ext.memory import set_limit
    from xlacore.host import usable_memory
    from xlacore.remote.server import Server, Tls
    from xlacore.remote.session import Permissions
    from xlacore.service.options import LocalClientOptions

    if (arguments.tls_cert is None) != (arguments.tls_key is None):
        raise InvalidArgumentError("--tls-cert and --tls-key go together")
    for module in arguments.modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InvalidArgumentError(f"--import {module}: {error}") from error
    limits = {name: value for name in _LIMITS if (value := getattr(arguments, name)) is not None}
    set_limit(min(limits.pop("max_memory", usable_memory() * 3 // 4), usable_memory()))
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: stops.append(number))
    given_token = os.environ.get(TOKEN_VARIABLE)
    token = given_token or secrets.token_hex(24)
    server = Server(
        token,
        arguments.host,
        arguments.port,
        tls=arguments.tls_cert and Tls(arguments.tls_cert, arguments.tls_key),
        options=LocalClientOptions(arguments.platform, arguments.replicas, device_count=arguments.devices),
        permissions=Permissions(frozenset(arguments.allow_custom_call), **limits),
    )
    print(f"xlacore is serving {server.platform} on {server.address}", flush=True)
    if not given_token:
        print(f"token: {token}", flush=True)
    wait_until(lambda: stops, SimpleQueue())  # A signal that lands on one of gRPC's threads would not end a plain wait.
    impatience = threading.Timer(_STOP_SECONDS, os._exit, [0])  # A custom call or LAPACK cannot be cancelled.
    impatience.daemon = True
    impatience.start()
    server.stop()
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer; got {text!r}")
    return int(text)
