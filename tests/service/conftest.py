import contextlib

import pytest
from support.clients import open_client


@pytest.fixture(params=["cpu", "interpreter", "cuda"])
def make_client(request):
    """Makes clients from `LocalClientOptions`' keywords, on each platform."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(open_client(request.param, **options))
