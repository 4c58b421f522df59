"""Writes the API reference from the docstrings.

python tools/write_reference.py > docs/reference.md

Nothing on the page comes from NumPy or from Python's own formatting, so it is the same under every version of both.
"""

import inspect
import sys
from operator import attrgetter

import numpy

import lazyarr as la
from lazyarr.core import Gate
from lazyarr.devices.counters import Stats
from lazyarr.io.batch.summary import Summary
from lazyarr.ops import special
from lazyarr.random import Generator
from lazyarr.scheduler.plan import Plan, Step
from lazyarr.viz.profiles import Line, Profile

# The classes of what functions give. Programs use their objects, but neither import nor call them.
RESULTS = {kind.__name__: kind for kind in (Plan, Step, Stats, Summary, Profile, Line, Generator)}


def names_in(module):
    return " ".join(f"{module}.{name}" for name in getattr(la, module).__all__)


def documented_in(module):
    """Its public functions that have a docstring of their own."""
    defined = {name: thing for name, thing in vars(module).items() if inspect.isfunction(thing) and thing.__doc__}
    return " ".join(name for name in sorted(defined.keys() & la.__all__) if defined[name].__module__ == module.__name__)


# A heading, the page that says more, and the names.
TOPICS = [
    ("Arrays", "libraries", "asarray borrow Array Array.eval Array.evaluated Array.numpy Array.named"),
    ("Evaluation", "evaluation", "eval plan Plan Step stats Stats"),
    ("Your own functions", "libraries", "vectorize apply"),
    ("Compiling", "evaluation", "compile"),
    ("Derivatives", "derivatives", "grad value_and_grad vjp stop_gradient checkpoint custom_vjp custom_vjp.defvjp"),
    ("Files", "files", "load from_array save"),
    ("Larger than memory", "larger-than-memory", "use_memory_limit Array.chunks rechunk map_blocks use_cluster"),
    ("Pipelines", "pipelines", "Pipeline Pipeline.map Pipeline.run Pipeline.reduce Summary"),
    ("Pictures", "pictures", names_in("viz")),
    ("Profiles", "pictures", "profile Profile Profile.lines Profile.table Profile.trace Line"),
    ("Devices", "devices", "use_device Array.device Array.to_device devices.empty_pool"),
    (
        "Plug-ins",
        "writing-a-device",
        "devices.register devices.Device devices.Capabilities devices.Frame devices.DataError",
    ),
    ("Elementwise functions", "beyond-numpy", documented_in(special)),
    ("Ranges and sorts", "beyond-numpy", "arange offsets sort argsort"),
    (
        "Scatters and splits",
        "beyond-numpy",
        "slice_scatter select_scatter diagonal_scatter as_strided_scatter split_sizes interleave deinterleave",
    ),
    ("Einsum", "einsum", "einsum einsum_sizes outer_sum einmax tropical concat_sum"),
    ("Neural networks", "convolutions", names_in("nn")),
    (
        "Random numbers",
        "random",
        "random.default_rng Generator Generator.at random.rand_like random.randn_like random.randint_like "
        "random.threefry random.threefry4x32 random.bits_to_uniform",
    ),
    ("Ragged batches", "beyond-numpy", "Ragged Ragged.from_rows Ragged.with_values Ragged.sum Ragged.mean"),
    ("Signals and sparse matrices", "beyond-numpy", names_in("signal") + " " + names_in("sparse")),
]
NEVER_CALLED = {"Array", "devices.Device", "devices.Frame", "vectorize", *RESULTS}  # or called as NumPy's is

HEAD = """# API reference

<!-- Written by tools/write_reference.py from the docstrings. -->

This page has lazyarr's own names, and the chief ones of NumPy's to which it adds something.
[NumPy's other names](numpy-names.md) take NumPy's arguments, and `help` shows its text for each. An operation that
takes an array also takes whatever `asarray` does.

## What is public

Programs may rely on these, and later versions only add to them:

- the names in `__all__` of `lazyarr` and of its modules `nn`, `random`, `linalg`, `fft`, `signal`, `sparse`, `viz` and
  `devices`, with their parameters and defaults; and the attributes that this page gives for their results, whose
  classes, such as `Plan`, are not for importing;
- every public name and sub-package of the installed NumPy, under `lazyarr`, and every method of its arrays;
- what [writing a device](writing-a-device.md) describes, which includes a few names in deeper modules;
- the [settings](limits.md#settings), and [the command line](pipelines.md#the-command-line).

[`tests/public_surface.txt`](../tests/public_surface.txt) lists all but NumPy's, and a test holds the code to it.
**Everything else may change**: `lazyarr.ops`, `lazyarr.runtime`, the rest of `lazyarr.scheduler` and all other
modules, the other fields of a plan, and the wording of plans, reports and errors."""


def find(name):
    first, _, rest = name.partition(".")
    found = RESULTS.get(first) or getattr(la, first)
    return attrgetter(rest)(found) if rest else found


class _Shown(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty:
        return value
    if isinstance(value, type | numpy.dtype):
        return _Shown(getattr(value, "__name__", value))
    if type(value) is object:  # it stands for an argument that was left out
        return _Shown("...")
    return _Shown("maxsize" if value == sys.maxsize else repr(value).replace("'", '"'))


def signature(function):
    """As text, without annotations and `self`."""
    parameters = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def own_text(thing):
    """Without NumPy's, which `help` adds to a function that has NumPy's name."""
    is_wrapper = inspect.isfunction(thing) or isinstance(thing, Gate)
    return inspect.cleandoc((inspect.unwrap(thing) if is_wrapper else thing).__doc__ or "")


def entry(name):
    thing = find(name)
    call = [f"`{name}{signature(thing)}`"] if callable(thing) and name not in NEVER_CALLED else []
    return [f"### `{name}`", *call, own_text(thing)]


def page():
    contents = [f"[{heading}](#{heading.lower().replace(' ', '-')})" for heading, _, _ in TOPICS]
    parts = [HEAD, "## Contents", " ·\n".join(contents)]
    for heading, more, names in TOPICS:
        parts += [f"## {heading}", f"See [the guide]({more}.md)."]
        parts += [part for name in names.split() for part in entry(name)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
