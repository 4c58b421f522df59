"""The random programs and the checker of plans have teeth: each catches faults that are put in on purpose."""

import re
from pathlib import Path

import pytest
from support import output_of

pytestmark = pytest.mark.kernels

# In each: a module, a piece of its source, what takes its place, and a seed from which to search, to save time.
FAULTS = {
    "a shared buffer is reused": ("runtime.tracing", "if may_donate[i]:", "if node.op is INPUT:", 0),
    "an input that can be reached is reused": ("runtime.tracing", "if not reachable[i]:", "if True:", 0),
    "overlap is not seen": ("scheduler.memory", "read.start < span.stop and span.start < read.stop", "False", 12),
    "overlap through indices is not seen": ("scheduler.memory", " or None in loads[old]", "", 25),
    "a kernel's key is blurred": ("scheduler.kernel", "repr(self)", "repr(self).replace('subtract', 'add')", 20),
    "a template keeps its first number": ("graph.templates", "None if number is None else", "None if True else", 7),
}
# These would also crash, so only the checker is asked about them. In each: a change, and words of the complaint.
BAD_PLANS = {
    "a value is freed early": (
        "memory",
        "self.last_use[value] == step",
        "self.last_use[value] <= step + 1",
        "given up|without saying so",
    ),
    "a result's buffer is reused": ("memory", " and value not in self.results", "", "outlives"),
    "a spare buffer is too small": ("memory", "if nbytes <= buffer.nbytes <=", "if buffer.nbytes <=", "too small"),
    "the rest of a base is not copied": (
        "memory",
        "if rest is None else rest:",
        "if rest is None else rest[1:]:",
        "unwritten",
    ),
    "overlap is not seen": ("memory", "read.start < span.stop and span.start < read.stop", "False", "yet to read"),
    "a loop is too long": (
        "lower",
        "extents[inner] *= extents[loop]",
        "extents[inner] *= extents[loop] + 1",
        "outside",
    ),
    "a guard is missing": ("window", "if index.span.start < 0:", "if False:", "outside"),
    "a staging buffer is too small": ("memory", "region.size * dtype.itemsize)", "1)", "too small"),
    "a transfer is missing": (
        "transfers",
        "for value in step.inputs:",
        "for value in step.inputs[1:]:",
        "where it is not",
    ),
}
SCRIPT = """
    import sys
    from importlib.machinery import SourceFileLoader

    def get_code(self, name, get_code=SourceFileLoader.get_code):
        if name != "lazyarr." + {module!r}:
            return get_code(self, name)
        source = self.get_source(name)
        assert source.count({old!r}) == 1, "the place of the fault has moved"
        return compile(source.replace({old!r}, {new!r}), self.path, "exec")

    SourceFileLoader.get_code = get_code
    sys.path += {path!r}
    from programs.settings import conditions

    for seed in range({first}, {first} + 300):
        with conditions({setting!r}, small_limits=False) as run:
            try:
                run(seed)
            except AssertionError as error:
                print(seed, error)
                break
"""


def complaint(python, module, old, new, setting, first, checks):
    path = [str(Path(__file__).parents[2] / folder) for folder in ("tests", "examples")]
    script = SCRIPT.format(module=module, old=old, new=new, path=path, first=first, setting=setting)
    return " ".join(output_of(python(script, prelude="", LAZYARR_CHECK_PLANS=checks), 40))


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_random_programs_catch_a_fault_by_its_wrong_values(fault, python):
    *change, first = FAULTS[fault]
    said = complaint(python, *change, "cpu", first, checks="0")
    assert "Arrays are not equal" in said or "data has changed" in said


@pytest.mark.slow
@pytest.mark.parametrize("fault", BAD_PLANS)
def test_the_checker_catches_a_bad_plan(fault, python):
    module, old, new, words = BAD_PLANS[fault]
    said = complaint(python, f"scheduler.{module}", old, new, "cpu" if "guard" in fault else "grid", 0, checks="1")
    assert "faulty plan" in said
    assert re.search(words, said)
