"""The suite again, on Oclgrind's simulated GPU, which reports data races and accesses out of bounds."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import program

pytestmark = [pytest.mark.kernels, pytest.mark.large, pytest.mark.long]

TESTS = Path(__file__).parents[1]
SELECTIONS = {
    "test_ufuncs.py test_complex.py": "opencl",
    "test_arrays.py test_routines.py test_byte_order.py": "opencl",
    "test_pitfalls.py test_errors.py test_laziness.py test_plans.py": "opencl",
    "test_random_programs.py": "opencl",
    "test_convolutions.py": "opencl",
    "test_autodiff.py test_specs.py test_special.py": "opencl",
    "test_random.py": "opencl",
    "test_opencl.py test_transfers.py": "not processor and not several_devices",
    "test_opencl_rounding.py": "not processor",
    "test_opencl_routines.py": "not processor and not gpu-shape",  # here "opencl" has that shape too
}
# Its optimiser makes PCG64's shifts into an instruction that its simulator lacks.
BUILDS = {"test_random.py": ("--build-options", "-cl-opt-disable")}


def simulated(arguments, log, *options):
    """Oclgrind's report on a run of Python."""
    command = [program("oclgrind"), "--data-races", *options, "--log", log, sys.executable, *arguments]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    return log.read_text()


@pytest.mark.parametrize("files", SELECTIONS)
def test_the_gpu_shape_has_no_race_and_stays_in_bounds(files, tmp_path):
    options = ["-k", SELECTIONS[files], "-m", "not large", "-p", "no:cacheprovider"]
    paths = [next(TESTS.glob(f"*/{name}")) for name in files.split()]
    assert simulated(["-m", "pytest", *paths, *options], tmp_path / "log", *BUILDS.get(files, ())) == ""


def test_a_missing_barrier_would_be_reported(tmp_path):
    script = (
        "import lazyarr as la, lazyarr.devices.opencl.c as c;"
        "c.CFunction.barrier = lambda self: None;"
        "la.arange(99).sum().eval(device='opencl')"
    )
    assert "data race" in simulated(["-c", script], tmp_path / "log")
