"""DLPack and `__cuda_array_interface__`: with itself anywhere, and with PyTorch and CuPy on a real GPU."""

import ctypes
import gc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.gpu import driver, machine
from support.gpu.simulator import is_simulated
from support.platforms import build

import xlacore as xc
from xlacore.backends.cuda.runtime.driver import open_gpu

X = np.arange(24, dtype=np.float32).reshape(4, 6)


class Interface:
    """A view of some data, as another library makes it."""

    def __init__(self, data, offset=0, **changes):
        self.owner, self.__cuda_array_interface__ = data, data.__cuda_array_interface__ | changes
        self.__cuda_array_interface__["data"] = (self.__cuda_array_interface__["data"][0] + offset, False)


class Capsule:
    def __init__(self, data):
        self._capsule, self._device = data.__dlpack__(stream=1), data.__dlpack_device__()

    def __dlpack__(self, stream):
        return self._capsule

    def __dlpack_device__(self):
        return self._device


@pytest.mark.parametrize("view", [Interface, Capsule])
def test_a_view_outlives_its_data_and_is_not_overwritten_by_donation(client, view):
    double = client.compile(build(lambda x: x * 2, "f32[4,6]"), donate=[0])
    data = double.run([X], wait=False)
    seen = view(data)
    assert_array_equal(double.run([data]), 4 * X)
    del data
    gc.collect()
    others = [client.transfer_to_server(-X) for _ in range(4)]
    assert_array_equal(double(seen), 4 * X)
    assert_array_equal(others, [-X] * 4)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint16, ml_dtypes.bfloat16, np.complex128])
@pytest.mark.parametrize("array", [X, X.T, X[0, 1], X[:0]], ids=["rows", "columns", "scalar", "empty"])
def test_types_and_layouts_survive_dlpack(client, array, dtype):
    data = client.transfer_to_server(array.astype(dtype))
    for device in client.get_device_handles(2):
        copy = client.transfer_to_server(Capsule(data), device)
        assert copy.shape == data.shape
        assert_array_equal(client.transfer(copy), array.astype(dtype), strict=True)


def test_a_capsule_names_the_gpu_and_the_address(client):
    data = client.transfer_to_server(X)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for options, name, start in (({}, b"dltensor", 0), ({"max_version": (1, 0)}, b"dltensor_versioned", 32)):
        capsule = data.__dlpack__(**options)
        tensor = pointer(capsule, name) + start
        assert ctypes.c_uint64.from_address(tensor).value == data.__cuda_array_interface__["data"][0]
        assert (ctypes.c_int32 * 3).from_address(tensor + 8)[:] == [2, 0, 2]
    assert_array_equal(np.from_dlpack(data, device="cpu"), X)
    with pytest.raises(BufferError):
        data.__dlpack__(dl_device=(1, 0), copy=False)


def test_foreign_arrays_may_have_any_strides(client):
    data = client.transfer_to_server(X)
    assert_array_equal(client.transfer_to_server(Interface(data, 72, shape=(4, 3), strides=(-24, 8))), X[::-1, ::2])
    assert_array_equal(client.transfer_to_server(Interface(data, 4, shape=(23,))), X.ravel()[1:])
    assert client.transfer_to_server(Interface(client.transfer_to_server(X[:0]))).shape == xc.Shape.of(X[:0])
    with pytest.raises(xc.InvalidArgumentError, match="mask"):
        client.transfer_to_server(Interface(data, mask=data))


def test_the_stream_of_an_array_interface_is_waited_for(client, calls):
    data = client.transfer_to_server(np.zeros(8, np.uint8))
    address = data.__cuda_array_interface__["data"][0]
    with open_gpu(1):  # Another device's stream, as for a copy between peers.
        stream = driver.Stream()
        stream.add(lambda: machine.memory_at(address, 8).fill(7))
    assert_array_equal(client.transfer_to_server(Interface(data, stream=stream.handle)), [7] * 8)
    with pytest.raises(xc.InvalidArgumentError, match="stream is 0"):
        client.transfer_to_server(Interface(data, stream=0))


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_other_libraries(client, name):
    if is_simulated():
        pytest.skip(f"{name} needs a real GPU")
    library = pytest.importorskip(name)
    options = {"device": "cuda"} if name == "torch" else {}
    theirs = library.asarray(X, **options) + 1
    result = client.compile(build(lambda x: x * 2, "f32[6,4]")).run([theirs.T], wait=False)
    wrap = library.as_tensor if name == "torch" else library.asarray
    for view in (library.from_dlpack(result), wrap(result, **options)):
        assert view.__cuda_array_interface__["data"][0] == result.__cuda_array_interface__["data"][0]
        assert (view + 1).tolist() == (2 * X.T + 3).tolist()
