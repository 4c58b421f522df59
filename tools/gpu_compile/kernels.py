"""The benchmarks' kernels, as a GPU of given limits would get them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from layers import BATCHES, LAYERS, geometry
from scatters import add_at, assign
from workloads import WORKLOADS

import lazyarr as la
from lazyarr.devices import opencl
from lazyarr.devices.opencl.queue import Built, Queue

A_GPU = {"is_processor": False, "is_pocl": False, "group_size": 256, "argument_bytes": 1024}


class Case(NamedTuple):
    """`work` takes the widest float dtype of the device, and gives arrays.

    Its kernels are run, on this machine's OpenCL device, only if the later ones depend on their results.
    """

    name: str
    work: Callable
    must_run: bool = False


def stored(shape, dtype="float32"):
    return la.array(np.zeros(shape, dtype))


def workload(function, make_inputs, widest):
    inputs = make_inputs(np.random.default_rng(0))
    return function(la, *(la.array(x, widest if x.dtype == float else None) for x in inputs))


def convolution(layer, widest):
    results = []
    for batch in BATCHES:
        shapes, options = geometry(batch, *layer)
        x, w, dy = map(stored, shapes)
        results += [
            la.nn.conv(x, w, **options).eval(),
            la.nn.relu(la.nn.conv(x, w, **options) + stored(w.shape[-1])),
            la.nn.conv_backward_input(dy, w, x.shape, **options),
            la.nn.conv_backward_kernel(x, dy, w.shape, **options),
        ]
    return results


def products(widest):
    pairs = ((512, 512), (512, 512)), ((8, 512, 64), (8, 64, 512)), ((4096, 512), (512, 2))
    return [stored(a, dtype) @ stored(b, dtype) for a, b in pairs for dtype in ("float32", widest, "int32")]


def scans(widest):
    arrays = [stored(shape, dtype) for shape in (1 << 20, (1024, 1024)) for dtype in ("float32", widest, "int64")]
    return [scan(x, 0) for x in arrays for scan in (la.cumsum, la.cumprod)]


def scatter(write, widest):
    arrays = [stored((4096, *row), widest) for row in ((), (64,))]
    for x in arrays:
        write(la, x, stored(4096, "int64"), stored(x.shape, widest))
    return arrays


def sorts(widest):
    arrays = [stored(shape, dtype) for shape in (1 << 14, (256, 64)) for dtype in ("float32", widest, "int16")]
    return [(la.sort(x), la.argsort(x), la.searchsorted(x.ravel(), x)) for x in arrays]


def transforms(widest):
    arrays = [stored((4, length), dtype) for length in (8 * 3 * 5 * 7 * 11 * 13, 1009) for dtype in ("float32", widest)]
    return [la.fft.irfft(la.fft.rfft(x), x.shape[1]) for x in arrays]


def counts(widest):
    x = la.array(np.linspace(0, 1, 1 << 14, dtype="float32"))
    return x[x > 0.5], la.histogram(x, 16)


CASES = [
    *(Case(name, partial(workload, *each)) for name, each in WORKLOADS.items()),
    *(Case(f"conv {kind}", partial(convolution, layer)) for kind, layers in LAYERS.items() for layer in layers),
    Case("max_pool", lambda widest: la.nn.max_pool(stored((8, 112, 112, 64)), 3, 2, 1)),
    Case("matmul", products),
    Case("scans", scans),
    Case("sorts", sorts),
    Case("fft", transforms),
    Case("counts", counts, must_run=True),
    Case("assign", partial(scatter, assign), must_run=True),
    Case("add_at", partial(scatter, add_at), must_run=True),
]


class Recorder(Queue):
    """`launched` has the text of each kernel, with the most local memory that it was given."""

    def __init__(self, hardware, limits, runs):
        super().__init__(hardware, limits)
        self.runs, self.texts, self.launched = runs, {}, {}

    def _build(self, source):
        unbuilt = Built(object(), source.words_by_value, self.limits.group_size, self.limits.local_bytes)
        built = super()._build(source) if self.runs else unbuilt
        self.texts[id(built.kernel)] = source.text
        return built

    def launch(self, built, words, buffers, local_bytes, items, group):
        text = self.texts[id(built.kernel)]
        self.launched[text] = max(local_bytes, self.launched.get(text, 0))
        if self.runs:
            super().launch(built, words, buffers, local_bytes, items, group)


def kernels(case, limits):
    """The text of each, with its local memory in bytes."""
    hardware = opencl.all_hardware()[0]
    limits = opencl.limits_of(hardware)._replace(**A_GPU | limits)
    device = opencl.OpenCLDevice(hardware, "recorded", limits)
    device.queue = Recorder(hardware, limits, case.must_run)
    la.devices.register("recorded", lambda: device)
    with la.use_device("recorded"):
        la.eval(case.work("float64" if limits.float64 else "float32"))
    la.devices.empty_pool()
    return device.queue.launched
