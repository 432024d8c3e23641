import pytest
from support.clients import open_client
from support.gpu import driver
from support.gpu.simulator import any_gpu, is_simulated


@pytest.fixture(scope="module", autouse=True)
def gpu():
    """Each test here runs on the real GPU if there is one, and else on the simulator."""
    with any_gpu():
        yield


@pytest.fixture
def client():
    with open_client("cuda", device_count=2) as client:
        yield client


@pytest.fixture
def calls():
    """The simulated driver's count of each kind of call, from now on."""
    if not is_simulated():
        pytest.skip("only the simulator counts the driver's calls")
    driver.calls.clear()
    return driver.calls
