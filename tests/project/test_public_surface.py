"""The code is held to public_surface.txt, since programs that are written against it must keep working."""

import argparse
import ast
import inspect
import pkgutil
import re
import runpy
import tomllib
from types import FunctionType, MethodType

import numpy as np
import pytest
from support import ROOT

import lazyarr as la
from lazyarr import cli
from lazyarr.core import Gate, Handle
from lazyarr.devices.buffers import HostBuffer
from lazyarr.scheduler import kernel, memory, operations, plan, primitives, program, window

REFERENCE = runpy.run_path(ROOT / "tools" / "write_reference.py")
LINES = (ROOT / "tests" / "public_surface.txt").read_text().splitlines()
LISTED = [line for line in LINES if line and not line.startswith("#")]

MODULES = {"lazyarr": la} | {
    f"lazyarr.{name}": getattr(la, name)
    for name in ("nn", "random", "linalg", "fft", "signal", "sparse", "viz", "devices")
}
# What a device is handed. These and the results go by their names alone, since no program imports them.
HANDED = (
    *(kernel.Launch, kernel.Kernel, kernel.Pass, kernel.Place, kernel.Store, memory.Copy, plan.Call, plan.Operand),
    *(primitives.Library, program.Instruction, window.Window, operations.Operation, HostBuffer),
)
CLASSES = REFERENCE["RESULTS"] | {kind.__name__: kind for kind in HANDED}
# All that these have is public. Of other classes, only what is listed.
OPEN_CLASSES = [
    *(f"lazyarr.{name}" for name in ("Array", "Ragged", "Pipeline", "custom_vjp", "compile", "vectorize")),
    *("lazyarr.devices.Device", "lazyarr.devices.DataError", "Stats", "Summary", "Profile", "Line", "Generator"),
]
# For the attributes that only an instance has.
SAMPLES = la.Pipeline(abs), la.profile(), la.devices.DataError(0, IndexError())
FOR_DEVELOPERS = {
    "bench",
    "demo",
    "dev",
    "gpu-compile",
    "installs",
    "resnet",
    "torch",
}  # extras for the Makefile


def resolved(name):
    return CLASSES[name] if name in CLASSES else pkgutil.resolve_name(name)


def members(kind):
    """Not those of `object`, whose comparisons would hide the loss of a class's own."""
    declared = [{*vars(base), *inspect.get_annotations(base)} for base in kind.__mro__[:-1]]
    return set().union(*declared, *(vars(each) for each in SAMPLES if type(each) is kind))


def described(name):
    """The line for this name as the code has it now, or None if it is gone."""
    home, _, last = name.rpartition(".")
    try:
        owner = resolved(home) if home else None
        thing = getattr(owner, last, None) if inspect.isclass(owner) else resolved(name)
    except (ImportError, AttributeError):
        return None
    if inspect.isclass(owner):
        if last not in members(owner):
            return None
        is_method = isinstance(thing, FunctionType | Gate) and last not in inspect.get_annotations(owner)
        thing = MethodType(thing, owner) if is_method else None
    is_called = inspect.isroutine(thing) or inspect.isclass(thing)
    if not is_called or last.startswith("__") or name.removeprefix("lazyarr.") in REFERENCE["NEVER_CALLED"]:
        return name
    parameters = REFERENCE["signature"](thing)
    return name if parameters.endswith("*args, **options)") else name + parameters  # those are passed on


def is_forwarded(ours, numpys):
    if inspect.isclass(ours) or isinstance(ours, type(la.add)):
        return ours is numpys or ours in (la.ndarray, la.random.Generator, la.random.RandomState)
    return not isinstance(ours, FunctionType | Gate) or inspect.unwrap(ours) is inspect.unwrap(numpys)


def numpys_module(name):
    is_numpys = name in ("lazyarr", "lazyarr.random", "lazyarr.linalg", "lazyarr.fft")
    return pkgutil.resolve_name(name.replace("lazyarr", "numpy")) if is_numpys else None


def names():
    for home, module in MODULES.items():
        yield home
        numpys = numpys_module(home)
        for name in module.__all__:
            if name not in getattr(numpys, "__all__", ()) or not is_forwarded(
                getattr(module, name), getattr(numpys, name)
            ):
                yield f"{home}.{name}"
    for home in OPEN_CLASSES:
        kind = resolved(home)
        foreign = [base for base in kind.__mro__ if not base.__module__.startswith("lazyarr")]
        yield from (f"{home}.{name}" for name in members(kind).difference(*map(dir, foreign)) if name[0] != "_")
    own = vars(Handle) | vars(la.Array)
    special = (name for name, thing in own.items() if re.fullmatch("__[a-z_]+__", name) and callable(thing))
    yield from (
        f"lazyarr.Array.{name}" for name in special if not name.startswith(("__init__", "__new__", "__annotate"))
    )


def commands(parser, said):
    """A line for the positional arguments, and one for each spelling of an option."""
    positional = []
    for action in parser._actions:
        value = {None: " VALUE", 0: "", "+": " VALUE...", argparse.REMAINDER: " [VALUE...]"}.get(action.nargs)
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from commands(command, f"{said} {name}")
        elif not action.option_strings:
            positional.append(value.replace("VALUE", action.metavar))
        elif action.dest != "help":
            note = (
                ", required" if action.required else f", by default {action.default}" * bool(value and action.default)
            )
            yield from (f"{said} {flag}{value}{note}" for flag in action.option_strings)
    yield said + "".join(positional)


def beyond_names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    source = "".join(
        path.read_text() for top in ("lazyarr", "viz", "devices", "scheduler") for path in (ROOT / top).rglob("*.py")
    )
    return {
        *(line for name in project["scripts"] for line in commands(cli._parser(), f"command {name}")),
        *(f"setting {name}" for name in re.findall(r"\bLAZYARR_[A-Z_]+", source)),
        *(f"abstract {name}" for name in la.devices.Device.__abstractmethods__),
        *(f"extra {name}" for name in project["optional-dependencies"].keys() - FOR_DEVELOPERS),
    }


def parameters(line):
    """Those that go by position, and those that go by keyword, each with its default or None; and the stars."""
    found = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    ordered = [*found.posonlyargs, *found.args]
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    pairs = [
        (each.arg, default and ast.unparse(default))
        for each, default in zip([*ordered, *found.kwonlyargs], defaults, strict=True)
    ]
    return [default for _, default in pairs[: len(ordered)]], dict(pairs[len(found.posonlyargs) :]), found


def is_compatible(old, new):
    """Whether every call that fits the old line fits the new one, and means the same."""
    if old == new or new is None or "(" not in old or "(" not in new:
        return old == new or (new is not None and "(" not in old)
    (old_places, old_keywords, before), (new_places, new_keywords, after) = parameters(old), parameters(new)
    order = [[each.arg for each in (*found.posonlyargs, *found.args)] for found in (before, after)]
    skipped, count = len(before.posonlyargs), len(old_places)
    return (
        len(new_places) >= count
        and order[1][skipped:count] == order[0][skipped:]
        and all(was in (None, now) for was, now in zip(old_places, new_places, strict=False))
        and all(new_places[count:])
        and all(name in new_keywords and was in (None, new_keywords[name]) for name, was in old_keywords.items())
        and all(default or name in old_keywords or name in order[1][:count] for name, default in new_keywords.items())
        and (not before.vararg or (bool(after.vararg) and len(new_places) == count))
        and (not before.kwarg or bool(after.kwarg))
    )


def is_name(line):
    return line.partition(" ")[0] not in ("command", "setting", "abstract", "extra")


def test_nothing_that_is_listed_is_gone_or_changed_incompatibly():
    others = beyond_names()
    now = {
        line: described(line.partition("(")[0]) if is_name(line) else line if line in others else None
        for line in LISTED
    }
    broken = [f"{old}  ->  {new or 'gone'}" for old, new in now.items() if not is_compatible(old, new)]
    assert not broken, "This would break programs:\n" + "\n".join(broken)
    for home, _, name in (line.partition("(")[0].rpartition(".") for line in LISTED):
        if home in MODULES and f"{home}.{name}" not in MODULES and not name.startswith("__"):
            assert name in MODULES[home].__all__, f"{home}.{name}"


def test_everything_public_is_listed():
    known = {*names(), *(line.partition("(")[0] for line in LISTED if is_name(line))}
    missing = {*map(described, known), *beyond_names()} - {*LISTED, None}
    assert not missing, "Add these to public_surface.txt, or make them private:\n" + "\n".join(sorted(missing))
    assert len(set(LISTED)) == len(LISTED)


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("f(a, /, b, c=1, *, d=2)", True),
        ("f(z, /, b, c=1, *, d=2)", True),
        ("f(a, b=0, c=1, d=2, *more, e=3, **options)", True),
        ("f(a, /, z, c=1, *, d=2)", False),
        ("f(a, /, c, b=1, *, d=2)", False),
        ("f(a, /, b, c=0, *, d=2)", False),
        ("f(a, /, b, c, *, d=2)", False),
        ("f(a, b, /, c=1, *, d=2)", False),
        ("f(a, /, b, *, c=1, d=2)", False),
        ("f(a, /, b, c=1, *, d=3)", False),
        ("f(a, /, b, c=1)", False),
        ("f(a, /, b, c=1, *, d=2, e)", False),
        ("f", False),
        (None, False),
    ],
)
def test_what_counts_as_compatible(new, fits):
    assert is_compatible("f(a, /, b, c=1, *, d=2)", new) == fits


@pytest.mark.parametrize("home", MODULES)
def test_a_module_shows_all_of_its_names_and_all_of_numpys(home):
    module, numpys = MODULES[home], numpys_module(home)
    assert all(hasattr(module, name) for name in module.__all__)
    assert {name for name in module.__all__ if name[0] != "_"} <= set(dir(module))
    assert set(getattr(numpys, "__all__", ())) - set(module.__all__) <= {"test"}  # which pytest would collect
    shown = {name for name in dir(module) if name[0] != "_" and not inspect.ismodule(getattr(module, name))}
    assert shown <= set(module.__all__)


def test_an_array_has_all_of_numpys_attributes():
    numpys = np.eye(2)  # some of whose attributes only say that they have been removed
    assert {name for name in dir(numpys) if name[0] != "_" and hasattr(numpys, name)} <= set(dir(la.Array))


def test_the_docs_and_the_examples_import_only_what_is_listed():
    listed = {line.partition("(")[0] for line in LISTED}
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").glob("*.py")]
    for page in (each for each in pages if each.stem not in ("architecture", "contributing")):
        for home, imported in re.findall(r"^from (lazyarr\S*) import (.+)", page.read_text(), re.MULTILINE):
            assert {f"{home}.{name}" for name in imported.split(", ")} <= listed, page


def test_the_manual_names_every_setting_and_option():
    manual = "".join(
        (ROOT / "docs" / f"{page}.md").read_text() for page in ("limits", "pipelines", "pictures", "scripts")
    )
    for word in re.findall(r"LAZYARR_\w+|(?<= )--[\w-]+", "\n".join(line for line in LISTED if not is_name(line))):
        assert word in manual


def test_the_reference_has_every_name_that_numpy_lacks():
    entries = [name for _, _, topic in REFERENCE["TOPICS"] for name in topic.split()]
    shown = [REFERENCE["find"](name) for name in entries]
    assert all(map(REFERENCE["own_text"], shown))
    for home, module in MODULES.items():
        for name in module.__all__:
            thing = getattr(module, name)
            is_own = not hasattr(numpys_module(home), name) and not inspect.ismodule(thing)
            assert not is_own or any(thing is each for each in shown), f"{home}.{name}"


def test_help_is_of_use_for_every_name():
    things = {f"{home}.{name}": getattr(module, name) for home, module in MODULES.items() for name in module.__all__}
    things |= {name: thing for name, thing in vars(la.Array).items() if name[0] != "_"}
    functions = {name: thing for name, thing in things.items() if callable(thing) or isinstance(thing, property)}
    assert [name for name, thing in functions.items() if not thing.__doc__ and not inspect.isclass(thing)] == []
    for name in ("sum", "add", "unique", "flipud", "fft.fft", "linalg.inv", "random.normal", "ndarray.sum"):
        ours, numpys = (pkgutil.resolve_name(f"{package}.{name}") for package in ("lazyarr", "numpy"))
        assert ours.__doc__.count(numpys.__doc__) == 1
        assert ("falls back" in ours.__doc__) == (name == "unique")
    assert "endpoint" in la.arange.__doc__.partition("\n")[0]
    assert list(inspect.signature(la.erf).parameters) == ["x", "out"]
    assert list(inspect.signature(la.random.rand_like).parameters) == ["x", "dtype"]
