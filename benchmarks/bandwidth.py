"""Each memory-bound kernel of the workloads on an OpenCL device, as a share of that device's copy bandwidth.

Times are the device's own, and the best of several. A kernel's bytes are those of the elements that it reads and
writes, each counted once. The yardstick moves as many bytes, by the driver's copy or by a kernel, whichever is faster.
"""

import argparse
import statistics
from collections import Counter
from functools import cache, partial
from math import prod

import numpy as np
from workloads import WORKLOADS

import lazyarr as la
from lazyarr.devices import registry

REPEATS = 7
MIN_BYTES = 8 << 20  # below this, the time is that of launching
ADDITIONS_PER_BYTE = {"processor": 1.5, "gpu": 5}  # up to which a kernel is bound by memory


def bytes_moved(launch, frame):
    touched = Counter()
    for place in launch.places:
        extents = [extent for extent, stride in zip(launch.extents, place.strides, strict=True) if stride]
        touched[place.value] += prod(extents) * place.itemsize
    return sum(min(nbytes, frame.instructions[value].nbytes) for value, nbytes in touched.items() if value is not None)


def memory_bound_kernels(device, evaluate):
    """The best time of each, by its structure and bytes."""
    best, prepare = {}, device.prepare
    limit = ADDITIONS_PER_BYTE["processor" if device.limits.is_processor else "gpu"]

    def timed(launch, frame):
        run, nbytes = prepare(launch, frame), bytes_moved(launch, frame)
        if nbytes < MIN_BYTES or launch.cost > limit * nbytes:
            return run
        key = launch.kernel.digest, nbytes
        return lambda: best.update({key: min(device.queue.seconds(run), best.get(key, np.inf))})

    device.prepare = timed
    try:
        for _ in range(REPEATS):
            evaluate()
    finally:
        del device.prepare
    return best


@cache
def copy_seconds(device, nbytes):
    x = la.zeros(nbytes // 8, "float32").eval()
    source, target = device.allocate(x.nbytes), device.allocate(x.nbytes)
    copies = partial(device.queue.copy, source, 0, target, 0, x.nbytes), lambda: (-x).eval()
    return min(device.queue.seconds(copy) for copy in copies for _ in range(REPEATS))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-d", "--device", default="opencl")
    parser.add_argument("-w", "--workloads", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    args = parser.parse_args()
    shares = []
    with la.use_device(args.device):
        device = registry.get(args.device)
        print(f"{device.hardware.name.strip()} ({device.hardware.platform.version})")
        print(f"{'workload':16}{'MiB':>6}{'GB/s':>9}{'copy GB/s':>11}{'share':>7}")
        for name in args.workloads:
            function, make_inputs = WORKLOADS[name]
            call = partial(function, la, *map(la.asarray, make_inputs(np.random.default_rng(0))))
            for (_, nbytes), seconds in memory_bound_kernels(device, lambda call=call: la.eval(call())).items():
                copy = copy_seconds(device, nbytes)
                shares.append(copy / seconds)
                rates = f"{nbytes / seconds / 1e9:9.1f}{nbytes / copy / 1e9:11.1f}"
                print(f"{name:16}{nbytes / 2**20:6.0f}{rates}{shares[-1]:7.0%}", flush=True)
    if shares:
        reaching = sum(share >= 0.7 for share in shares)
        print(f"Geometric mean {statistics.geometric_mean(shares):.0%}; {reaching} of {len(shares)} kernels reach 70%")


if __name__ == "__main__":
    main()
