"""Runs random programs at length, and prints the smallest form of each that fails."""

import argparse
import faulthandler
import os
import sys
import tempfile

os.environ["LAZYARR_CHECK_PLANS"] = "1"

from tqdm import tqdm

import lazyarr as la
from programs.settings import SETTINGS, conditions
from programs.twins import Twins, replay

BATCH = 50  # every other batch of seeds runs with small limits


def failure(lines):
    try:
        replay(lines)
    except Exception as error:
        return error
    return None


def smallest(lines, kind):
    """Drop lines, also those inside functions, for as long as the same kind of error stays."""

    def without(lines, number):
        rest, rows = lines[number + 1 :], lines[number].split("\n")
        yield lines[:number] + rest
        for row in reversed(range(2, len(rows) - 1)):
            yield [*lines[:number], "\n".join(rows[:row] + rows[row + 1 :]), *rest]

    before = None
    while lines != before:
        before = lines
        for number in reversed(range(len(lines))):
            lines = next((each for each in without(lines, number) if type(failure(each)) is kind), lines)
    return lines


def main():
    parser = argparse.ArgumentParser("programs", description=__doc__)
    parser.add_argument("setting", choices=SETTINGS)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, failed, lines = parser.parse_args(), 0, 0
    faulthandler.enable()
    for seed in tqdm(range(options.first, options.first + options.count), options.setting, mininterval=10):
        with conditions(options.setting, small_limits=seed // BATCH % 2) as run:
            twins = Twins()
            try:
                run(seed, twins)
            except Exception as error:
                failed += 1
                short = smallest(twins.lines, type(error))
                cause = str(failure(short) or error).strip()
                print(f"\n# seed {seed}: {type(error).__name__}: {cause[:400]}", *short, sep="\n", flush=True)
            lines += len(twins.lines)
    print(f"{options.setting}: {failed} of {options.count} programs failed; {lines} lines, {la.stats()}")
    return bool(failed)


with tempfile.TemporaryDirectory() as cache:
    os.environ["LAZYARR_CACHE_DIR"] = cache
    sys.exit(main())
