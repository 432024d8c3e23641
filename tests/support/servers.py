"""Servers on loopback, in this process or as `xlacore serve`."""

import contextlib
import os
import subprocess
import sys
import time

from xlacore.remote.server import Server

TOKEN = "a-token-for-tests"


@contextlib.contextmanager
def serve(options=None, **keywords):
    server = Server(TOKEN, options=options, **keywords)
    try:
        yield server
    finally:
        server.stop()


@contextlib.contextmanager
def serve_command(*arguments, token=TOKEN, cwd=None):
    """Gives the process, and the address that it printed."""
    process = subprocess.Popen(
        [sys.executable, "-m", "xlacore", "serve", *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "XLACORE_TOKEN": token},
        cwd=cwd,
    )
    with process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
