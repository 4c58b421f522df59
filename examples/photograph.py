"""An image job in plain NumPy, run on NumPy and on lazyarr: tone map a photograph, ink its edges, mark its corners."""

import argparse
import os
import sys
import time
import tracemalloc
from pathlib import Path

import numpy
import skimage
from PIL import Image, ImageOps

import lazyarr

MARGIN = 4  # pixels that the filters trim from each side


def blur(a):
    rows = a[:-2] + 2 * a[1:-1] + a[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


def develop(np, photograph):
    """`np` is numpy or lazyarr, and nothing else differs."""
    rgb = photograph.astype(np.float32) / 255
    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    smooth = blur(blur(grey))

    dx = smooth[1:-1, 2:] - smooth[1:-1, :-2]
    dy = smooth[2:, 1:-1] - smooth[:-2, 1:-1]
    edges = np.sqrt(dx * dx + dy * dy)[1:-1, 1:-1]
    ink = np.tanh(edges / (8 * edges.mean() + 1e-6))

    # Harris's measure is large where the gradient points two ways within a few pixels.
    xx, yy, xy = blur(dx * dx), blur(dy * dy), blur(dx * dy)
    corners = np.maximum(xx * yy - xy * xy - 0.04 * (xx + yy) ** 2, 0)
    marks = np.tanh(corners / (60 * corners.mean() + 1e-12))

    # Reinhard's curve about the log-average brightness, then a display gamma.
    inside = (slice(MARGIN, -MARGIN),) * 2
    exposed = grey[inside] * 0.3 / np.exp(np.log(grey + 0.05).mean())
    gain = (exposed / (1 + exposed)) ** (1 / 1.6) / (grey[inside] + 0.01)

    picture = rgb[inside] * (gain * (1 - 0.8 * ink))[..., None]
    channel = np.arange(3, dtype=np.float32)
    cyan = np.where(channel == 0, 0.1, 1.1 - 0.1 * channel)
    picture = picture + marks[..., None] * (cyan - picture)
    return (np.clip(picture, 0, 1) * 255 + 0.5).astype(np.uint8)


def read(path):
    """Any one picture that Pillow opens, as it would be shown: upright, on white, in 8-bit RGB."""
    try:
        with Image.open(os.path.expanduser(path)) as image:
            if getattr(image, "n_frames", 1) > 1 and image.format not in ("MPO", "PSD"):  # previews, or layers
                raise ValueError(f"{path} has {image.n_frames} pages, and this takes one")
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith(("I", "F")):  # deep greys, which `convert` would clip
                grey = skimage.exposure.rescale_intensity(numpy.asarray(image), out_range="uint8")
                image = Image.fromarray(grey)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            photograph = numpy.asarray(image.convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path} as an image: {error}") from None
    if min(photograph.shape[:2]) <= 2 * MARGIN:
        raise ValueError(f"{path} is too small: it needs more than {2 * MARGIN} pixels each way")
    return photograph


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def peak_mib(job):
    """The most that the job has allocated at once, as Python's allocation tracer sees it."""
    lazyarr.devices.empty_pool()  # or lazyarr would get its buffers for nothing
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="by default, scikit-image's photograph of a retina")
    parser.add_argument("-o", "--output", default="demo.png")
    parser.add_argument("-d", "--device", help="such as cpu or opencl")
    options = parser.parse_args(arguments)

    try:
        photograph = read(options.image) if options.image else skimage.data.retina()
        lazy_photograph = lazyarr.asarray(photograph, device=options.device).named("photograph")
        plan = lazyarr.plan(develop(lazyarr, lazy_photograph))
    except (ValueError, RuntimeError) as error:  # no such image or device
        sys.exit(str(error))
    jobs = {
        "NumPy": lambda: develop(numpy, photograph),
        "lazyarr": lambda: develop(lazyarr, lazy_photograph).numpy(),
    }
    print(f"{options.image or 'retina'}: {photograph.shape[1]} x {photograph.shape[0]} pixels\n")
    print(plan, end="\n\n")

    print(f"{'':8}{'first call':>12}{'later calls':>13}{'host memory':>13}")
    times, before = {}, lazyarr.stats().bytes_transferred
    for name, job in jobs.items():
        first = seconds(job)
        moved = lazyarr.stats().bytes_transferred - before
        times[name] = min(seconds(job) for _ in range(5))
        print(f"{name:8}{first * 1e3:9.0f} ms{times[name] * 1e3:10.1f} ms{peak_mib(job):9.1f} MiB")

    expected, picture = (job() for job in jobs.values())
    difference = numpy.abs(picture.astype(int) - expected)
    if difference.max() > 1:  # the last bit of a float may tip a pixel to the next level
        sys.exit(f"the pictures differ by up to {difference.max()} levels of 255")
    print(
        f"\nThe pictures agree ({numpy.count_nonzero(difference)} of {difference.size:,} values are one level apart)."
    )
    if moved:
        print(f"The first call moved {moved:,} bytes; the two pictures are {photograph.nbytes + picture.nbytes:,}.")
    print(f"lazyarr ran at {times['NumPy'] / times['lazyarr']:.1f} times NumPy's speed.")
    Image.fromarray(picture).save(options.output)
    report = Path(options.output).with_suffix(".html")
    lazyarr.viz.report(develop(lazyarr, lazy_photograph), path=report, profile=True, title="Developing a photograph")
    print(f"Wrote {options.output}, and a report on its plan: {report}")


if __name__ == "__main__":
    main(sys.argv[1:])
