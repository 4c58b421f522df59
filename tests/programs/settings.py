"""The conditions that programs run under. A program is known by a setting's name and a seed."""

from contextlib import contextmanager
from math import prod
from random import Random

import pytest
from hardware import device_named

import lazyarr as la
from lazyarr.devices import registry
from lazyarr.runtime.ways import evaluate
from lazyarr.scheduler import sums
from programs.generator import Program
from programs.twins import Twins

# The devices, of which the first is the default, and whether all work is compiled.
SETTINGS = {
    **{name: ([name], True) for name in ("cpu", "numpy", "opencl", "gpu-shape", "opencl-vectors", "grid")},
    "default": (["cpu"], False),
    "unfused": (["cpu"], False),
    "several": (["grid", "cpu", "numpy", "other grid"], True),
    "cpu-and-opencl": (["opencl", "cpu"], True),
}


@contextmanager
def conditions(setting, small_limits):
    """Yields a function that runs the program of a seed."""
    names, always_compile = SETTINGS[setting]
    devices = [device_named(name) for name in names]

    def run(seed, twins=None):
        random = Random(seed)
        with twins or Twins() as twins:
            Program(random, twins, devices[1:] and devices, loops=not always_compile).run(random.randint(10, 30))

    with pytest.MonkeyPatch.context() as monkeypatch, la.use_device(devices[0]):
        monkeypatch.setenv("LAZYARR_JIT", "always" if always_compile else "auto")
        if small_limits:
            shrink_limits(monkeypatch, devices[0])
        if setting == "unfused":
            ask_for_nothing(monkeypatch)
        yield run


def ask_for_nothing(monkeypatch):
    """Most arrays are large, and every evaluation is of the kind that may run node by node."""
    usual = Program.shape

    def shape(self):
        return max((usual(self) for _ in range(12)), key=prod) if self.random.random() < 0.8 else usual(self)

    def unasked(*args, is_asked=False, **options):
        return evaluate(*args, **options)

    monkeypatch.setattr(Program, "shape", shape)
    monkeypatch.setattr("lazyarr.graph.evaluation.evaluate", unasked)
    for module in ("array", "evaluation"):
        monkeypatch.setattr(f"lazyarr.graph.{module}.launch_arrays", lambda arrays: False)


def shrink_limits(monkeypatch, device):
    """Make small programs meet what only large ones would: flushes, full kernels, chunks and threads."""
    limits = {
        "lazyarr.core.hooks": {"watched_depth": 3, "usual_depth": 5, "max_depth": 7, "regenerated_size": 0},
        "lazyarr.transforms.derivatives.checkpoints": {"WORTH_DROPPING": 0},
        "lazyarr.graph.recording": {"SUMMARISED_SIZE": 4},
        "lazyarr.ops.regenerate": {"MIN_BYTES": 0},
        "lazyarr.runtime.tracing": {"EXPENSIVE_TO_COPY": 0, "EXPANSION_BYTES": 100},
        "lazyarr.devices.cpu.launcher": {"THREAD_COST": 20, "SHARE_COST": 20},
        "lazyarr.devices.codegen.owners": {"BLOCK_BYTES": 32, "LEAST_BYTES": 0, "OWNED_ROW_BYTES": 1},
        "lazyarr.scheduler.lower": {"OWNED_ROW_BYTES": 1},
        "lazyarr.scheduler.sums": {"order": sums.order.__wrapped__, "CHUNK_ELEMENTS": 6, "CHUNK_ROWS": 2},
        "lazyarr.devices.opencl.ranges": {"ITEM_COST": 20},
        "lazyarr.devices.opencl.flat": {"GROUP_SIZE": 8, "NEIGHBOURS": 2, "MAX_ITEMS": 100},
        "lazyarr.devices.opencl.teams": {"MIN_TERMS": 2, "MIN_TEAM": 2},
        "lazyarr.devices.opencl.scan": {"DEPTH": 3},
        "lazyarr.devices.opencl.sorts": {"SHORT_LINE": 4},
        "lazyarr.devices.opencl.radix": {"MIN_SEGMENT": 50},
        "lazyarr.devices.opencl.fft": {"COARSE_ROOTS": 8, "BATCH_BYTES": 20_000, "PROCESSOR_BATCH_BYTES": 20_000},
        "lazyarr.devices.opencl.accumulate": {"SORTED_POINTS": 200},
        "lazyarr.devices.opencl.scatter": {"KEYS": 500},
        "lazyarr.devices.opencl.schedule": {"PARTIALS_BYTES": 4096},
        "lazyarr.devices.opencl.matmul": {"MIN_CHUNK_DEPTH": 3},
    }
    for module, values in limits.items():
        for name, value in values.items():
            monkeypatch.setattr(f"{module}.{name}", value)
    device = registry.get(device)
    capabilities = device.capabilities._replace(max_cost=8, max_arguments=5, max_row=20, max_buffers=5)
    monkeypatch.setattr(device, "capabilities", capabilities)
