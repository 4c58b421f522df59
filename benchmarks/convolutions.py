"""Time convolutions beside PyTorch, channels last, and measure each algorithm's scratch.

python convolutions.py [forward] [backward] [fused] [others] [scratch]

The engines take turns, and each figure is a median. lazyarr's time includes recording and planning. Each result is
checked against PyTorch's.
"""

import statistics
import sys
import time

import numpy as np
import torch
from torch.nn import functional

import lazyarr as la

ROUNDS = 5
SECONDS = 0.04  # of one engine's turn

# ResNet-18's distinct layers: the input's side, channels, filters, the kernel's side, and the stride.
LAYERS = [(224, 3, 64, 7, 2), (56, 64, 64, 3, 1)]
for side, channels in (56, 64), (28, 128), (14, 256):
    wider = 2 * channels
    LAYERS += [(side, channels, wider, 3, 2), (side, channels, wider, 1, 2), (side // 2, wider, wider, 3, 1)]


class Layer:
    def __init__(self, batch, side, channels, filters, taps, stride, groups=1):
        self.title = f"{batch} x {side}² x {channels} -> {filters}, {taps}² / {stride}"
        self.options = {"stride": stride, "padding": taps // 2, "groups": groups}
        out = (side + taps // 2 * 2 - taps) // stride + 1
        shapes = (batch, side, side, channels), (taps, taps, channels // groups, filters), (batch, out, out, filters)
        rng = np.random.default_rng(0)
        x, w, dy, bias = (rng.standard_normal(each, "float32") for each in (*shapes, filters))
        self.arrays = list(map(la.array, (x, w, dy, bias)))
        kernel = torch.tensor(w).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        self.tensors = (
            torch.tensor(x).permute(0, 3, 1, 2),
            kernel,
            torch.tensor(dy).permute(0, 3, 1, 2),
            torch.tensor(bias),
        )

    def forward(self):
        (x, w, _, _), (tx, tw, _, _) = self.arrays, self.tensors
        return lambda: la.nn.conv(x, w, **self.options), lambda: functional.conv2d(tx, tw, **self.options), (0, 2, 3, 1)

    def fused(self, in_place=False):
        (x, w, _, bias), (tx, tw, _, tb) = self.arrays, self.tensors
        return (
            lambda: la.nn.relu(la.nn.conv(x, w, **self.options) + bias),
            lambda: functional.relu(functional.conv2d(tx, tw, tb, **self.options), in_place),
            (0, 2, 3, 1),
        )

    def fused_in_place(self):
        return self.fused(in_place=True)

    def backward_input(self):
        x, w, dy, _ = self.arrays
        return lambda: la.nn.conv_backward_input(dy, w, x.shape, **self.options), self.on_torch(0), (0, 2, 3, 1)

    def backward_kernel(self):
        x, w, dy, _ = self.arrays
        return lambda: la.nn.conv_backward_kernel(x, dy, w.shape, **self.options), self.on_torch(1), (2, 3, 1, 0)

    def max_pool(self):
        x, tx = self.arrays[0], self.tensors[0]
        return lambda: la.nn.max_pool(x, 3, 2, 1), lambda: functional.max_pool2d(tx, 3, 2, 1), (0, 2, 3, 1)

    def on_torch(self, wanted):
        """What autograd calls."""
        (x, w, dy, _), (stride, padding, groups) = self.tensors, self.options.values()
        options = (
            None,
            [stride] * 2,
            [padding] * 2,
            [1, 1],
            False,
            [0, 0],
            groups,
            [each == wanted for each in range(3)],
        )
        return lambda: torch.ops.aten.convolution_backward(dy, x, w, *options)[wanted]


def turn(call):
    time.sleep(0.02)  # so that the last engine's threads have stopped spinning
    times = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(layer, form):
    mine, theirs, order = getattr(layer, form)()
    wanted = theirs().permute(order).numpy()
    assert np.linalg.norm(mine().numpy() - wanted) <= 1e-3 * np.linalg.norm(wanted), (layer.title, form)
    pairs = [(turn(lambda: mine().eval()), turn(theirs)) for _ in range(ROUNDS)]
    ratio, (ours, torchs) = statistics.median(b / a for a, b in pairs), np.median(pairs, 0) * 1e3
    print(f"{form:15} {layer.title:32} {ours:6.2f} ms, PyTorch {torchs:6.2f} ms: {ratio:.2f}x", flush=True)
    return ratio


def resnet(*forms):
    for form in forms:
        ratios = [[compare(Layer(batch, *each), form) for each in LAYERS] for batch in (1, 8)]
        both, one, eight = (statistics.geometric_mean(each) for each in (np.ravel(ratios), *ratios))
        print(f"{form}: {both:.2f} times PyTorch's speed ({one:.2f} at batch 1, {eight:.2f} at 8)\n")


def others():
    for layer in (
        Layer(1, 2048, 1, 1, 3, 1),
        Layer(1, 2048, 1, 1, 7, 1),
        Layer(8, 112, 32, 32, 3, 1, groups=32),
        Layer(8, 56, 128, 128, 3, 2, groups=128),
        Layer(8, 14, 512, 512, 3, 1, groups=512),
    ):
        for form in "forward", "backward_input", "backward_kernel":
            compare(layer, form)
    compare(Layer(8, 112, 64, 64, 3, 2), "max_pool")


def scratch():
    for side in 14, 28, 56:
        x, w, _, _ = Layer(8, side, 64, 64, 3, 1).arrays
        results = {name: la.nn.conv(x, w, algorithm=name) for name in ("direct", "mec", "im2col")}
        direct, mec, im2col = (la.plan(y).peak_bytes - y.nbytes for y in results.values())
        print(f"scratch at {side}²: direct {direct}, mec {mec:,}, im2col {im2col:,} bytes; mec's is {mec / im2col:.1%}")


PARTS = {
    "forward": lambda: resnet("forward"),
    "backward": lambda: resnet("backward_input", "backward_kernel"),
    "fused": lambda: resnet("fused", "fused_in_place"),
    "others": others,
    "scratch": scratch,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
