"""The tool behind `make gpu-compile`. The samples are parts of what each compiler printed."""

import re
import sys
from pathlib import Path

import pytest
from hardware import first_hardware

sys.path.append(str(Path(__file__).parents[2] / "tools"))

from gpu_compile.__main__ import main
from gpu_compile.compilers import COMPILERS, Usage

NVIDIA = """
ptxas info    : Function properties for run
    {stack} bytes stack frame, {spills} bytes spill stores, 4656 bytes spill loads
ptxas info    : Used {registers} registers, used 1 barriers, 1200 bytes cumulative stack size
"""
AMD = """
    .private_segment_fixed_size: {stack}
    .sgpr_count:     18
    .sgpr_spill_count: 7
    .vgpr_count:     {registers}
    .vgpr_spill_count: {spills}
"""
INTEL = """
    execution_env:
      grf_count:       128
      simd_size:       8
"""
INTEL_SPILLING = f"""
warning: kernel run  compiled SIMD8 allocated 128 regs and spilled around 485
{INTEL}
    per_thread_memory_buffers:
      - type:            scratch
        usage:           single_space
        size:            16384
"""


@pytest.mark.parametrize("usage", [Usage(21, 0, 0), Usage(255, 3444, 2936)])
@pytest.mark.parametrize(("vendor", "report"), [("nvidia", NVIDIA), ("amd", AMD)], ids=["nvidia", "amd"])
def test_reading_a_report(vendor, report, usage):
    assert COMPILERS[vendor].read(report.format(**usage._asdict())) == usage


def test_reading_intels_report():
    assert list(map(COMPILERS["intel"].read, (INTEL, INTEL_SPILLING))) == [(128, 0, 0), (128, 485, 2048)]


@pytest.mark.parametrize("vendor", COMPILERS)
def test_a_report_of_another_form_is_an_error(vendor):
    with pytest.raises(ValueError, match="nothing like"):
        COMPILERS[vendor].read("Build succeeded.")


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "intel: ocloc is missing: install Debian's intel-opencl-icd" in main(["--vendors", "intel"])


@pytest.mark.parametrize(("registers", "spills", "fails"), [(128, 0, False), (129, 0, True), (40, 4, True)])
def test_a_spill_or_too_many_registers_is_a_failure(registers, spills, fails, monkeypatch, capsys):
    first_hardware()
    stand_in = COMPILERS["amd"]._replace(needs={}, commands=[], read=lambda _: Usage(registers, spills, 0))
    monkeypatch.setitem(COMPILERS, "amd", stand_in)
    assert ("matmul 1 (amd)" in (main(["matmul", "--vendors", "amd"]) or "")) == fails
    assert re.search(rf"amd +matmul \d+ +{registers} +{spills} +0 +8720", capsys.readouterr().out)
