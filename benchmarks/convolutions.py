"""Time convolutions beside PyTorch, and measure each algorithm's scratch.

python convolutions.py [forward] [backward_input] [backward_kernel] [fused] [others] [scratch] [--batch N]

The engines take turns, and each time is the median of an engine's best turn. lazyarr's includes recording. PyTorch has
its channels last, except in one dimension, where it would copy them to the front. Each result is checked against its.
"""

import argparse
import ctypes
import os
import platform
import statistics
import time
from collections import defaultdict

import numpy as np
import torch
from layers import BATCHES, LAYERS, geometry
from medians import median_seconds
from torch.nn import functional

import lazyarr as la

ROUNDS = 3
SECONDS = 0.02  # of one engine's turn
CORES = sorted(os.sched_getaffinity(0)) if platform.system() == "Linux" else []


class Layer:
    def __init__(self, batch, space, channels, filters, taps, options):
        shapes, self.options = geometry(batch, space, channels, filters, taps, options)
        self.title = f"{' x '.join(map(str, (batch, *space, channels)))} -> {filters}, {taps} taps"
        self.title += "".join(f", {name} {value}" for name, value in options.items() if name != "padding")
        self.rank = rank = len(space)
        rng = np.random.default_rng(0)
        x, w, dy, bias = (rng.random(each, "float32") - 0.5 for each in (*shapes, filters))
        self.arrays = list(map(la.array, (x, w, dy, bias)))
        layout = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
        moved = np.moveaxis(x, -1, 1), np.moveaxis(w, (-1, -2), (0, 1)), np.moveaxis(dy, -1, 1)
        self.tensors = [torch.from_numpy(each).clone(memory_format=layout[rank - 1]) for each in moved]
        self.tensors.append(torch.tensor(bias))
        self.conv = getattr(functional, f"conv{rank}d")

    def forward(self):
        (x, w, _, _), (tx, tw, _, _) = self.arrays, self.tensors
        return lambda: la.nn.conv(x, w, **self.options), lambda: self.conv(tx, tw, **self.options)

    def fused(self):
        (x, w, _, bias), (tx, tw, _, tb) = self.arrays, self.tensors
        return (
            lambda: la.nn.relu(la.nn.conv(x, w, **self.options) + bias),
            lambda: self.conv(tx, tw, tb, **self.options).relu_(),
        )

    def backward_input(self):
        x, w, dy, _ = self.arrays
        return lambda: la.nn.conv_backward_input(dy, w, x.shape, **self.options), self.on_torch(0)

    def backward_kernel(self):
        x, w, dy, _ = self.arrays
        return lambda: la.nn.conv_backward_kernel(x, dy, w.shape, **self.options), self.on_torch(1)

    def max_pool(self):
        x, tx = self.arrays[0], self.tensors[0]
        return lambda: la.nn.max_pool(x, 3, 2, 1), lambda: functional.max_pool2d(tx, 3, 2, 1)

    def on_torch(self, wanted):
        """What autograd calls."""
        (x, w, dy, _), (*per_axis, groups) = self.tensors, self.options.values()
        mask = [each == wanted for each in range(3)]
        options = None, *([each] * self.rank for each in per_axis), False, [0] * self.rank, groups, mask
        return lambda: torch.ops.aten.convolution_backward(dy, x, w, *options)[wanted]


def keep_threads_apart():
    """Linux may leave two of PyTorch's spinning threads on one core for minutes, and each call then takes 8 ms."""
    if len(CORES) > 1:
        os.environ.setdefault("LAZYARR_NUM_THREADS", str(len(CORES)))
        for thread in map(int, os.listdir("/proc/self/task")):
            os.sched_setaffinity(thread, CORES[:1] if thread == os.getpid() else CORES[1:])


def turn(call):
    time.sleep(0.02)  # so that the last engine's threads have stopped spinning
    return median_seconds(call, SECONDS)


def compare(layer, form):
    """Gives lazyarr's speed over PyTorch's."""
    mine, theirs = getattr(layer, form)()
    wanted = theirs().movedim(*(((0, 1), (-1, -2)) if form == "backward_kernel" else (1, -1)))
    error = torch.tensor(mine().numpy()) - wanted  # not NumPy's norm, whose threads would go on spinning
    assert error.norm() <= 1e-3 * wanted.norm(), (layer.title, form)
    scratch = la.plan(mine()).peak_bytes - wanted.nbytes
    keep_threads_apart()
    ours, torchs = np.min([(turn(lambda: mine().eval()), turn(theirs)) for _ in range(ROUNDS)], 0) * 1e3
    times = f"{ours:7.3f} ms, PyTorch {torchs:7.3f} ms: {torchs / ours:5.2f}x"
    print(f"{form:15} {layer.title:56} {times}, scratch {scratch / 2**20:.1f} MiB", flush=True)
    return torchs / ours


def varied(form, batches):
    ratios = defaultdict(list)
    for batch in batches:
        for kind, layers in LAYERS.items():
            for each in layers:
                ratio = compare(Layer(batch, *each), form)
                for group in "all", f"batch {batch}", kind:
                    ratios[group].append(ratio)
    print(f"{form}:", ", ".join(f"{group} {statistics.geometric_mean(each):.2f}" for group, each in ratios.items()))
    every = np.array(ratios["all"])
    capped = statistics.geometric_mean(np.minimum(every, 1))
    print(f"median {np.median(every):.2f}, least {every.min():.2f}; counting each win as a tie, {capped:.2f}\n")


def others():
    for taps in 3, 7:
        for form in FORMS[:3]:
            compare(Layer(1, (2048, 2048), 1, 1, taps, {}), form)
    compare(Layer(8, (112, 112), 64, 64, 3, {"stride": 2}), "max_pool")


def scratch():
    for side in 14, 28, 56:
        x, w, _, _ = Layer(8, (side, side), 64, 64, 3, {}).arrays
        results = {name: la.nn.conv(x, w, algorithm=name) for name in ("direct", "mec", "im2col")}
        direct, mec, im2col = (la.plan(y).peak_bytes - y.nbytes for y in results.values())
        print(f"scratch at {side}²: direct {direct}, mec {mec:,}, im2col {im2col:,} bytes; mec's is {mec / im2col:.1%}")


def keep_freed_memory():
    """Or glibc maps each of PyTorch's large results anew, and page faults take longer than the convolution."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


FORMS = "forward", "backward_input", "backward_kernel", "fused"
PARTS = {"others": others, "scratch": scratch}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=[*FORMS, *PARTS])
    parser.add_argument("--batch", type=int, action="append")
    given = parser.parse_args()
    keep_freed_memory()
    for part in given.parts:
        varied(part, given.batch or BATCHES) if part in FORMS else PARTS[part]()
