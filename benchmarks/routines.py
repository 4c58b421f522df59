"""Time an OpenCL device's routines beside eager PyTorch, which uses CUDA if it can, and otherwise the processor.

Inputs start on the device, and results end there. Times are medians, and lazyarr's include recording; `busy` is the
part of it that the device spent on kernels, by its own clock. Each result is checked against PyTorch's.
"""

import argparse
from functools import partial

import numpy as np
import torch
from medians import median_seconds
from torch.nn import functional

import lazyarr as la
from lazyarr.devices import registry

SECONDS = 0.1
PEER = "cuda" if torch.cuda.is_available() else "cpu"
rng = np.random.default_rng(0)


def floats(*shapes, dtype="float32"):
    return lambda: [rng.random(shape, dtype) - 0.5 for shape in shapes]


def points(count, places):
    return lambda: [np.zeros(places, "float32"), rng.integers(0, places, count), rng.random(count, "float32")]


def added_at(x, indices, values):
    la.add.at(x := x.copy(), indices, values)
    return x


def torch_conv(x, w):
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)


LONG, SQUARE = 1 << 24, (4096, 4096)
# The inputs, lazyarr's function and PyTorch's.
ROUTINES = {
    "a small sum": (floats(1000, 1000), la.add, torch.add),
    "a large sum": (floats(4 * LONG, 4 * LONG), la.add, torch.add),
    "total": (floats(4 * LONG), la.sum, torch.sum),
    "column totals": (floats((8192, 8192)), lambda x: x.sum(0), lambda x: x.sum(0)),
    "transpose": (floats((8192, 8192)), lambda x: x.T.copy(), lambda x: x.T.contiguous()),
    "matmul": (floats(SQUARE, SQUARE), la.matmul, torch.matmul),
    "matmul, float64": (floats(SQUARE, SQUARE, dtype="float64"), la.matmul, torch.matmul),
    "matmul, batched": (floats((64, 512, 64), (64, 64, 512)), la.matmul, torch.matmul),
    "conv": (floats((32, 56, 56, 64), (3, 3, 64, 64)), partial(la.nn.conv, padding=1), torch_conv),
    "cumsum": (floats(LONG, dtype="float64"), la.cumsum, lambda x: x.cumsum(0)),
    "cumsum of rows": (floats(SQUARE), lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
    "sort": (floats(LONG), la.sort, lambda x: x.sort().values),
    "argsort of rows": (floats(SQUARE), partial(la.argsort, stable=True), partial(torch.argsort, stable=True)),
    "fft of rows": (floats(SQUARE), la.fft.rfft, torch.fft.rfft),
    "mask": (floats(LONG), lambda x: x[x > 0], lambda x: x[x > 0]),
    "gather": (points(LONG, LONG), lambda x, at, values: values[at], lambda x, at, values: values[at]),
    "add.at": (points(LONG, 1 << 20), added_at, lambda x, at, values: x.index_add(0, at, values)),
}


def finished(function, *tensors):
    result = function(*tensors)
    torch.get_device_module(PEER).synchronize()
    return result


def compare(name, ours, theirs, queue):
    ours_s, theirs_s = median_seconds(ours, SECONDS), median_seconds(theirs, SECONDS)
    times = f"{ours_s * 1e3:10.3f}{queue.seconds(ours) * 1e3:10.3f}{theirs_s * 1e3:12.3f}"
    print(f"{name:18}{times}{theirs_s / ours_s:8.2f}", flush=True)


def routine(name, queue):
    make_inputs, ours, theirs = ROUTINES[name]
    inputs = make_inputs()
    arrays = [la.array(x, device=registry.current()) for x in inputs]
    tensors = [torch.as_tensor(x, device=PEER) for x in inputs]
    wanted = theirs(*tensors).cpu().numpy()
    assert np.linalg.norm(ours(*arrays).numpy() - wanted) <= 1e-4 * np.linalg.norm(wanted), name
    compare(name, lambda: ours(*arrays).eval(), partial(finished, theirs, *tensors), queue)


def transfers(device):
    data = rng.integers(0, 256, 16 * LONG, "uint8")
    buffer, host = device.allocate(data.nbytes), torch.from_numpy(data)
    there = host.to(PEER, copy=True)
    compare("upload", partial(device.upload, buffer, 0, data), partial(finished, there.copy_, host), device.queue)
    compare("download", partial(device.download, buffer, 0, data), partial(finished, host.copy_, there), device.queue)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-d", "--device", default="opencl")
    parser.add_argument("-r", "--routines", nargs="+", default=list(ROUTINES), choices=list(ROUTINES))
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # which would round the factors to ten bits
    with la.use_device(args.device):
        device = registry.get(args.device)
        print(f"{device.description}, beside PyTorch on {PEER}")
        print(f"{'':18}{'ms':>10}{'busy':>10}{'PyTorch ms':>12}{'speed':>8}")
        for name in args.routines:
            routine(name, device.queue)
        transfers(device)


if __name__ == "__main__":
    main()
