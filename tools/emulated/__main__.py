"""Runs tests on another platform, under an emulator. Further arguments are pytest's, and may name other tests."""

import argparse
import shutil
import sys

import platformdirs

from emulated.arm import Arm
from emulated.building import Copy, fetch
from emulated.choice import TESTS
from emulated.windows import Windows

RECIPES = {"arm": Arm, "windows": Windows}


def main() -> int:
    parser = argparse.ArgumentParser(prog="emulated", description=__doc__, allow_abbrev=False)
    parser.add_argument("platform", choices=RECIPES)
    parser.add_argument("--python", nargs=argparse.REMAINDER, help="run its Python with these arguments instead")
    known, further = parser.parse_known_args()
    recipe = RECIPES[known.platform](platformdirs.user_cache_path("lazyarr-emulated") / known.platform)
    if missing := [f"{name} (Debian's {package})" for name, package in recipe.programs if not shutil.which(name)]:
        sys.exit(f"install {' and '.join(missing)}")
    fetch(recipe)
    copy = Copy(recipe)
    if known.python is not None:
        return copy.python(*known.python)
    usual = [f"--most-cases={recipe.most_cases}", *TESTS, *recipe.tests]
    tests = [] if any(each.startswith("tests") for each in further) else usual
    options = "-m", "not long", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"
    return copy.python("-m", "pytest", "-p", "tools.emulated.sampling", *options, *tests, *further)


if __name__ == "__main__":
    sys.exit(main())
