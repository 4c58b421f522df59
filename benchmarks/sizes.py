"""The workloads' inputs at other sizes."""

import numpy as np

# The extent that changes, and how many axes of the largest array have it. By default, the first input's rows.
AXES = {"heat_2d": (1500, 2), "harris": (2000, 2), "nbody": (2500, 2), "mandelbrot": (1000, 2), "attention": (1024, 2)}


def resized(name, inputs, scale):
    """With about `scale` times the elements in the workload's largest array, sampled evenly from the inputs."""
    extent, count = AXES.get(name, (len(inputs[0]), 1))
    picks = np.linspace(0, extent - 1, round(extent * scale ** (1 / count))).astype(int)
    for x in inputs:
        for axis in np.flatnonzero(np.equal(x.shape, extent)):
            x = x.take(picks, axis)
        yield x
