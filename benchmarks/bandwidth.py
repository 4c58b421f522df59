"""Each memory-bound kernel of the workloads, as a share of the device's copy bandwidth.

Times are the best of several, and on OpenCL the device's own. A kernel's bytes are those of the elements that it reads
and writes, each counted once. The yardstick moves as many bytes, right after the kernel: on the CPU by NumPy's copy in
a thread for each core, and on OpenCL by the driver's; or by a kernel, if that is faster.
"""

import argparse
import statistics
import timeit
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod

import numpy as np
from workloads import WORKLOADS

import lazyarr as la
from lazyarr.devices import registry, settings

REPEATS = 7
MIN_BYTES = 8 << 20  # below this, the time is that of launching
ADDITIONS_PER_BYTE = {"processor": 1.5, "gpu": 5}  # up to which a kernel is bound by memory


def bytes_moved(launch, frame):
    touched = Counter()
    for place in launch.places:
        extents = [extent for extent, stride in zip(launch.extents, place.strides, strict=True) if stride]
        touched[place.value] += prod(extents) * place.itemsize
    return sum(min(nbytes, frame.instructions[value].nbytes) for value, nbytes in touched.items() if value is not None)


def seconds(device, run):
    return device.queue.seconds(run) if hasattr(device, "queue") else timeit.timeit(run, number=1)


def memory_bound_kernels(device, evaluate):
    """The best time of each, by its structure and bytes."""
    best, prepare = {}, device.prepare
    limit = ADDITIONS_PER_BYTE["gpu" if hasattr(device, "limits") and not device.limits.is_processor else "processor"]

    def timed(launch, frame):
        run, nbytes = prepare(launch, frame), bytes_moved(launch, frame)
        if nbytes < MIN_BYTES or launch.cost > limit * nbytes:
            return run
        key = launch.kernel.digest, nbytes
        return lambda: best.update({key: min(seconds(device, run), best.get(key, np.inf))})

    device.prepare = timed
    try:
        with la.profile():  # so that each launch is prepared anew
            for _ in range(REPEATS):
                evaluate()
    finally:
        del device.prepare
    return best


def threaded_copy(threads, source, target):
    parts = (np.array_split(each, settings.thread_count()) for each in (target, source))
    list(threads.map(np.copyto, *parts))


def copy_seconds(device, nbytes):
    x = la.zeros(nbytes // 8, "float32").eval()
    with ThreadPoolExecutor(settings.thread_count()) as threads:
        if hasattr(device, "queue"):
            copy = partial(device.queue.copy, device.allocate(x.nbytes), 0, device.allocate(x.nbytes), 0, x.nbytes)
        else:
            copy = partial(threaded_copy, threads, x.numpy(), np.ones(x.shape, x.dtype))
        return min(seconds(device, each) for each in (copy, lambda: (-x).eval()) for _ in range(REPEATS))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-d", "--device", default="cpu")
    parser.add_argument("-w", "--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    args = parser.parse_args()
    shares = []
    with la.use_device(args.device):
        device = registry.get(args.device)
        print(device.description)
        print(f"{'workload':16}{'MiB':>6}{'GB/s':>9}{'copy GB/s':>11}{'share':>7}")
        for name in args.workloads:
            function, make_inputs = WORKLOADS[name]
            call = partial(function, la, *map(la.array, make_inputs(np.random.default_rng(0))))
            for (_, nbytes), best in memory_bound_kernels(device, lambda call=call: la.eval(call())).items():
                copy = copy_seconds(device, nbytes)
                shares.append(copy / best)
                rates = f"{nbytes / best / 1e9:9.1f}{nbytes / copy / 1e9:11.1f}"
                print(f"{name:16}{nbytes / 2**20:6.0f}{rates}{shares[-1]:7.0%}", flush=True)
    if shares:
        reaching = ", ".join(f"{sum(share >= bar for share in shares)} reach {bar:.0%}" for bar in (0.7, 0.8))
        print(f"Geometric mean {statistics.geometric_mean(shares):.0%}; of {len(shares)} kernels, {reaching}")


if __name__ == "__main__":
    main()
