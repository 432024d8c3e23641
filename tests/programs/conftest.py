import pytest


@pytest.fixture(autouse=True)
def gpu_if_named(request):
    """A test whose platform is cuda runs on the real GPU if there is one, and else on the simulator."""
    if getattr(request.node, "callspec", None) is None or request.node.callspec.params.get("platform") != "cuda":
        yield
        return
    from support.gpu.simulator import any_gpu

    with any_gpu():
        yield
