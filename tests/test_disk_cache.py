import logging
import os
import stat
import subprocess
import sys

import pytest
from support.processes import run_python

import xlacore as xc
from xlacore import disk_cache, installation

BLOCK = 4096


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def data_of(number, size=3900):
    return (b"%d " % number * size)[:size]


def put(number, size=3900):
    return disk_cache.put(b"%d" % number, data_of(number, size))


def has(number):
    found = disk_cache.get(b"%d" % number)
    assert found is None or found == data_of(number, len(found))
    return found is not None


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_folder_and_its_files_are_private(folder):
    before = os.umask(0)
    try:
        assert put(1) and has(1) and not has(2)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_folder_and_turning_it_off(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("XLACORE_CACHE_DIR", "")
    assert not put(1) and not list(tmp_path.iterdir())
    monkeypatch.delenv("XLACORE_CACHE_DIR")
    assert put(1) and disk_cache.usage(str(tmp_path / "xlacore")).entries == 1


@pytest.mark.parametrize("fault", ["group", "others", "owner"])
def test_a_folder_that_others_can_write_to_is_not_used(folder, fault, monkeypatch, caplog):
    put(1)
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod({"group": 0o770, "others": 0o1707}[fault])
    assert not has(1) and not put(2) and len(list(folder.iterdir())) == 1
    assert [record.levelno for record in caplog.records] == [logging.WARNING] and str(folder) in caplog.text


@pytest.mark.parametrize(
    "fault", ["empty", "cut", "flipped", "longer", "swapped", "writable", "link", "pipe", "folder"]
)
def test_a_damaged_entry_is_a_miss(folder, fault, tmp_path):
    put(1)
    (entry,) = folder.iterdir()
    put(2)
    (other,) = set(folder.iterdir()) - {entry}
    whole = entry.read_bytes()
    contents = {
        "empty": b"",
        "cut": whole[:-1],
        "flipped": whole[:-1] + b"?",
        "longer": whole + b"1",
        "swapped": other.read_bytes(),
    }
    if fault in contents:
        entry.write_bytes(contents[fault])
    elif fault == "writable":
        entry.chmod(0o666)
    else:
        moved = entry.rename(tmp_path / "moved")
        {"link": lambda: entry.symlink_to(moved), "pipe": lambda: os.mkfifo(entry), "folder": entry.mkdir}[fault]()
    assert not has(1) and has(2)
    assert put(1) == has(1) == (fault != "folder") and len(list(folder.iterdir())) == 2


def test_an_entry_serves_its_own_build_wherever_that_is_installed(monkeypatch):
    put(1)
    elsewhere = installation.stamp()._replace(identity="0" * 64)
    monkeypatch.setattr(installation, "stamp", lambda: elsewhere)
    assert has(1)
    monkeypatch.setattr(installation, "digest", lambda: "0" * 64)  # An edit that kept the size.
    assert not has(1) and put(1) and has(1)


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE_BYTES", str(3 * BLOCK))
    assert all(map(put, (1, 2, 3))) and has(1) and put(4)
    assert list(map(has, (1, 2, 3, 4))) == [True, False, True, True]
    assert not put(5, 3 * BLOCK) and disk_cache.usage(str(folder)) == (3, size_of(folder))
    monkeypatch.setenv("XLACORE_CACHE_BYTES", "1e9")
    with pytest.raises(xc.InvalidArgumentError, match="XLACORE_CACHE_BYTES"):
        has(1)


def test_a_large_folder_keeps_its_bound_and_is_seldom_listed(folder, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE_BYTES", str(100 * BLOCK))
    monkeypatch.setattr(disk_cache, "_MOST_LISTED", 10)
    listings, listing = [], disk_cache._files
    monkeypatch.setattr(disk_cache, "_files", lambda directory: listings.append(0) or listing(directory))
    for number in range(300):
        assert put(number, BLOCK - 160) and size_of(folder) <= 100 * BLOCK
    assert len(listings) < 40 and all(map(has, range(215, 300)))
    disk_cache.clear(str(folder))
    assert not list(folder.iterdir())


def test_other_files_are_left_alone(folder, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE_BYTES", str(BLOCK))
    folder.mkdir(0o700)
    (folder / "notes.entry").write_bytes(bytes(10 * BLOCK))
    assert put(1) and put(2) and has(2)
    disk_cache.clear(str(folder))
    assert [path.name for path in folder.iterdir()] == ["notes.entry"]


def test_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XLACORE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert not put(1) and not has(1)


def test_a_full_disk_leaves_nothing_behind(folder):
    script = """
        import resource
        from support.clients import open_client
        from support.computations import assert_works
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with open_client("cpu") as client:
            assert_works(client)
    """
    run_python(script, XLACORE_COLD_COMPILES="")
    assert not list(folder.iterdir())


def test_what_a_killed_writer_leaves_is_no_entry_and_is_removed(folder, monkeypatch):
    script = """
        import os
        from xlacore import disk_cache
        os.replace = lambda *_, **__: os.kill(os.getpid(), 9)
        disk_cache.put(b"1", b"half")
    """
    assert run_python(script, check=False).returncode == -9
    assert not has(1) and len(list(folder.iterdir())) == 1
    monkeypatch.setattr(disk_cache, "_ABANDONED_SECONDS", 0)
    assert put(1) and has(1) and len(list(folder.iterdir())) == 1


def test_racing_processes_read_only_whole_entries(folder, monkeypatch):
    monkeypatch.setenv("XLACORE_CACHE_BYTES", str(100 * BLOCK))
    script = """
from xlacore import disk_cache
for step in range(600):
    key = bytes([step * step % 23])
    assert disk_cache.get(key) in (None, key * 50_000) and disk_cache.put(key, key * 50_000) in (True, False)
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait(120) for process in processes] == [0] * 3
    assert 0 < size_of(folder) <= 100 * BLOCK and all(path.suffix == ".entry" for path in folder.iterdir())
