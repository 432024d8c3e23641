import pytest
from support.clients import open_client


@pytest.fixture(params=["cpu", "interpreter", "cuda", "remote"])
def client(request):
    """Every kind of client, with three devices. What holds for it is the contract of `Client`."""
    with open_client(request.param, device_count=3) as client:
        yield client


@pytest.fixture(params=["cpu", "interpreter", "cuda", "remote"])
def replicated(request):
    """As `client`, with two devices of three replicas each."""
    with open_client(request.param, device_count=6, number_of_replicas=3) as client:
        yield client


@pytest.fixture(params=["cpu", "interpreter", "cuda"])
def local(request):
    with open_client(request.param, device_count=3) as client:
        yield client


@pytest.fixture(params=["cpu", "interpreter"])
def on_host(request):
    """The clients whose memory and arithmetic are the host's."""
    with open_client(request.param) as client:
        yield client


@pytest.fixture
def cpu():
    with open_client("cpu", device_count=3, intra_op_parallelism_threads=3) as client:
        yield client
