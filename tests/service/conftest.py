import pytest

import xlacore as xc


@pytest.fixture(params=["cpu", "interpreter"])
def make_client(request):
    """Makes clients of their own from `LocalClientOptions`' keywords, on each platform."""
    services = []

    def make(**options):
        services.append(xc.LocalService(xc.LocalClientOptions(request.param, **options)))
        return xc.LocalClient(services[-1])

    yield make
    for service in services:
        service.close()
