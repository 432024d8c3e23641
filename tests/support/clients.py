"""Clients with services of their own."""

import contextlib

import xlacore as xc


@contextlib.contextmanager
def open_client(kind, **options):
    """`kind` is a platform, or "remote"; the options are `LocalClientOptions`' keywords."""
    if kind == "remote":
        from support.servers import TOKEN, serve

        with serve(xc.LocalClientOptions("cpu", **options)) as server, xc.connect(server.address, TOKEN) as client:
            yield client
    elif kind == "cuda":
        from support.gpu.simulator import any_gpu

        with any_gpu(), contextlib.closing(xc.LocalService(xc.LocalClientOptions(kind, **options))) as service:
            yield xc.LocalClient(service)
    else:
        with contextlib.closing(xc.LocalService(xc.LocalClientOptions(kind, **options))) as service:
            yield xc.LocalClient(service)
