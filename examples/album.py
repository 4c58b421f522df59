"""The demo's image job on a folder of photographs. Run it twice: the second run finds nothing left to do."""

import argparse
import sys
from pathlib import Path

import photograph
import skimage
from PIL import Image

import lazyarr as la

SAMPLES = "astronaut", "chelsea", "coffee", "retina", "rocket"


def develop(image):
    return photograph.develop(la, image)


def samples(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in SAMPLES:
        if not (folder / f"{name}.jpg").exists():
            Image.fromarray(getattr(skimage.data, name)()).save(folder / f"{name}.jpg")
    return folder


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", nargs="?", help="a folder or a quoted pattern; by default, scikit-image's")
    parser.add_argument("-o", "--output", type=Path, default="album")
    options = parser.parse_args(arguments)

    inputs = options.photographs or samples(options.output / "originals")
    summary = la.Pipeline(develop).run(inputs, options.output, reader=photograph.read, suffix=".png")
    print(summary)
    return bool(summary.failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
