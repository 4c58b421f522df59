"""Threads and memory under the limits of control groups, with a folder in place of the kernel's files."""

import numpy as np
import psutil
import pytest
from support import output_of

import lazyarr as la
from lazyarr.devices import containers, settings
from lazyarr.runtime import limits

USED = {"a/memory.current": "5000000", "a/memory.stat": "inactive_file 2000000"}
OLD_MEMORY = {
    "memory/memory.limit_in_bytes": "9000000",
    "memory/memory.usage_in_bytes": "5000000",
    "memory/memory.stat": "total_active_file 2000000",
}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in (files | {"self": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        containers.core_quotas.cache_clear()

    monkeypatch.setattr(containers, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(containers, "GROUPS", tmp_path)
    yield write
    containers.core_quotas.cache_clear()


class Ones:
    shape, dtype, ndim, largest_read = (2000, 1000), np.dtype(float), 2, 0

    def __getitem__(self, key):
        part = np.broadcast_to(1.0, self.shape)[key]
        self.largest_read = max(self.largest_read, part.nbytes)
        return part


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", USED | {"a/b/memory.max": "max", "a/memory.max": "9000000", "a/memory.high": "max"}),
        ("0::/a", USED | {"a/memory.max": "900000000", "a/memory.high": "9000000"}),
        ("4:memory:/out/of/sight\n0::/", OLD_MEMORY),
    ],
)
def test_with_no_limit_half_of_what_the_container_leaves_is_taken(membership, files, contain):
    contain(membership, files)
    assert limits.usual_limits() == (3_000_000, 6_000_000)
    x = la.from_array(source := Ones())
    assert float(la.sort(x, 1).sum()) == 2e6
    assert 0 < source.largest_read < 3_000_000
    with pytest.raises(MemoryError, match=r"(?s)fft.*No memory_limit was given"):
        la.fft.fft(x.ravel()).sum().eval()


def test_swap_that_cannot_be_measured_counts_as_none(contain, monkeypatch):
    def fail():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    contain("0::/", {})
    monkeypatch.setattr(psutil, "swap_memory", fail)
    usual, utmost = limits.usual_limits()
    assert usual == utmost // 2 > 0


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b:c", {"a/cpu.max": "150000 50000", "a/b:c/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/out/of/sight", {"cpu/cpu.cfs_quota_us": "500000", "cpu/cpu.cfs_period_us": "100000"}, 5),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_the_quota_unless_they_are_set(membership, files, threads, contain, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(64)), raising=False)
    contain(membership, files)
    assert settings.thread_count() == 2
    monkeypatch.delenv("LAZYARR_NUM_THREADS")
    assert settings.thread_count() == threads


@pytest.mark.parametrize(("quota", "helpers"), [(100000, 0), (300000, 2)])
def test_no_helper_is_started_beyond_the_quota(quota, helpers, contain, python):
    contain("0::/", {"cpu.max": f"{quota} 100000"})
    script = """
        import os, pathlib, psutil
        os.sched_getaffinity = lambda process: set(range(8))
        la.devices.containers.MEMBERSHIP, la.devices.containers.GROUPS = pathlib.Path("self"), pathlib.Path()
        before = psutil.Process().num_threads()
        la.exp(la.linspace(0, 1, 4_000_000)).eval()
        print(psutil.Process().num_threads() - before)
    """
    assert output_of(python(script, LAZYARR_NUM_THREADS="", LAZYARR_JIT="always")) == [str(helpers)]
