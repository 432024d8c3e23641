"""The block cache, its guards, and handle maps."""

import signal

import pytest
from support.processes import run_python

import xlacore as xc
from xlacore._ext.handles import HandleMap


def test_blocks_are_aligned_reused_and_bounded():
    source = """
        from xlacore._ext.memory import ArrayType, empty_cache, statistics

        empty = lambda size: ArrayType(xc.Shape.array("u8", [size])).empty()
        sizes = [0, 1, 64, 65, 1000, 262143, 262145, 3 << 20]
        arrays = [empty(size) for size in sizes]
        for value, array in enumerate(arrays):
            array[...] = value
        assert all(array.ctypes.data % 64 == 0 and (array == value).all() for value, array in enumerate(arrays))
        places = [array.ctypes.data for array in arrays[3:]]
        del arrays, array
        assert [empty(size).ctypes.data for size in sizes[3:]] == places
        for size in range(1 << 20, 20 << 20, 1 << 19):
            empty(size)
            assert 0 < statistics()["bytes_cached"] <= 8 << 20
        empty_cache()
        assert statistics()["bytes_cached"] == statistics()["bytes_in_use"] == 0
    """
    run_python(source, XLACORE_MEMORY_CACHE_BYTES=str(8 << 20), XLACORE_GUARD="0")


@pytest.mark.resources
@pytest.mark.parametrize(("offset", "status"), [(0, 0), (20, -signal.SIGSEGV), (-1, -signal.SIGABRT)])
def test_the_guard_catches_a_write_beside_a_buffer(offset, status):
    source = f"""
        import ctypes, resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        array = xc.relayout(np.zeros(5, np.float32), [0])
        ctypes.memset(array.ctypes.data + {offset}, 0, 1)
        del array
    """
    assert run_python(source, check=False, XLACORE_GUARD="1").returncode == status


def test_a_number_finds_only_its_own_live_handle():
    handles, shape = HandleMap(None, xc.GlobalData, xc.NotFoundError, "gone"), xc.Shape.tuple()
    live = [handles.add(shape, 0, index) for index in range(1000)]
    dropped, released = [handle.handle for handle in live[::2]], live[1]
    del live[::2]
    assert handles.release(live.pop(0)) == 1
    live += [handles.add(shape, 0, "new") for _ in range(600)]
    assert len(handles) == len(live) and set(handles.live_handles()) == set(live)
    assert all(handles.find(handle.handle) is handle for handle in live)
    for number in [*dropped, released.handle, 0, -1, 1 << 40]:
        with pytest.raises(xc.NotFoundError, match="gone"):
            handles.find(number)
    handles.close()
    assert len(handles) == 0 and not any(handle.is_live for handle in live)
