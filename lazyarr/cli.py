"""The command `lazyarr`."""

from __future__ import annotations

import argparse
import ast
import json
import logging
import shutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from lazyarr import extras
from lazyarr.devices import registry, settings
from lazyarr.graph.evaluation import profile
from lazyarr.interop.imports import swap_imports
from lazyarr.io.batch.pipeline import Pipeline
from lazyarr.io.files.loading import load
from lazyarr.redacting import redacted
from lazyarr.scheduler.table import format_bytes

if TYPE_CHECKING:
    from lazyarr.interop.boundary.reports import Report

CACHED = "kernels", "plans", "reductions"  # the folders in the cache
FAILED, REFUSED, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    status: int = options.command(options)
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It may quote an argument."""
        super().error(redacted(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("lazyarr", description="Write NumPy, get fused kernels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any) -> argparse.ArgumentParser:
        own = commands.add_parser(function.__name__[1:], help=function.__doc__, description=function.__doc__)
        own.set_defaults(command=function, parser=own)
        return own

    add = command(_run).add_argument
    add("function", metavar="FILE.py:FUNCTION")
    add("inputs", nargs="+", metavar="INPUT", help="a quoted pattern, a folder, or several files; or URLs")
    add("-o", "--output", required=True, metavar="FOLDER")
    add("--with", dest="partners", action="append", default=[], metavar="PATTERN", help="inputs for a further argument")
    add(
        "-p",
        "--param",
        action="append",
        default=[],
        type=_param,
        metavar="NAME=VALUE",
        help="a Python literal, @FILE.npy, or text",
    )
    add("--suffix", default=".npy", help="of the outputs: .npy, .zarr, or that of an image")
    add("--device", help="see `lazyarr devices`")
    add("--memory-limit", metavar="BYTES", help="for each item, such as 256MiB")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    add("--storage-options", type=_json, metavar="JSON", help="obstore's, for URLs")
    add("--no-resume", dest="resume", action="store_false", help="do every item again")
    add("--stop-on-error", action="store_true", help="stop at the first bad item, and show where it failed")
    add = command(_script).add_argument
    add(
        "--report",
        type=partial(_written, "--report run.html"),
        metavar="FILE.html",
        help="write a page: where the time went, what was fused, what to change",
    )
    add("--profile", action="store_true", help="at its end, print the time of each line to the error stream")
    add("--trace", type=partial(_written, "--trace run.json"), metavar="FILE.json", help="write a Chrome trace")
    add("-m", dest="is_module", action="store_true", help="FILE.py is the name of a module, as in `python -m`")
    add("file", metavar="FILE.py")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARGS").required = False  # or an error would ask for them
    command(_devices)
    command(_cache).add_argument("--clear", action="store_true", help="delete its contents")
    return parser


def _written(example: str, name: str) -> str:
    """An option whose value was forgotten takes the script for it."""
    if name.lower().endswith((".py", ".pyw")):
        raise argparse.ArgumentTypeError(f"the name of the file to write must come first, as in `{example} {name}`")
    return name


def _param(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _value(text: str, options: argparse.Namespace) -> Any:
    if not text.startswith("@"):
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(text)
        return text
    try:
        return load(text[1:], storage_options=options.storage_options)
    except (OSError, ValueError, EOFError, SyntaxError, ImportError) as error:
        options.parser.error(f"argument -p/--param: {error}")


def _json(text: str) -> dict[str, Any]:
    """The error leaves out the text, which may hold credentials."""
    with suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise argparse.ArgumentTypeError("it is not a JSON object")


def _say(text: str) -> None:
    """With escapes for what the stream cannot encode: on Windows, a pipe or a file has a code page."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _run(options: argparse.Namespace) -> int:
    """Apply a function to many files. The status is 1 if any of them failed."""
    params = {name: _value(text, options) for name, text in options.param}
    file, _, name = options.function.rpartition(":")
    if not Path(file).is_file():
        options.parser.error(f"{options.function!r} is not FILE.py:FUNCTION, with a file that exists")
    swap_imports(Path(file))
    try:
        names = _job(file)
    except Exception:
        traceback.print_exc()
        return REFUSED
    first, *rest = name.split(".")
    if first not in names:
        options.parser.error(f"{file} does not define {first!r}")
    inputs = options.inputs[0] if len(options.inputs) == 1 else options.inputs
    logging.getLogger("lazyarr").addHandler(logging.NullHandler())  # the summary names the failures
    pipeline = None
    try:
        with ExitStack() as stack:
            f, client = reduce(getattr, rest, names[first]), None
            pipeline = Pipeline(f, params, device=options.device, memory_limit=options.memory_limit)
            if options.scheduler:
                client = stack.enter_context(
                    extras.needed("distributed", "dask", "--scheduler").Client(options.scheduler)
                )
            on_error = "stop" if options.stop_on_error else "continue"
            given = (inputs, *options.partners)
            pipeline.run(
                given,
                options.output,
                client,
                suffix=options.suffix,
                resume=options.resume,
                on_error=on_error,
                storage_options=options.storage_options,
            )
    except KeyboardInterrupt:
        again = "the same command" if options.resume else "the same command without --no-resume"
        print(f"lazyarr run: interrupted; {again} goes on from here", file=sys.stderr)
        return INTERRUPTED
    except (OSError, ValueError, TypeError, ImportError, RuntimeError, AttributeError) as error:
        if options.stop_on_error and pipeline and pipeline.summary.failed:
            raise
        print(f"lazyarr run: {redacted(str(error))}", file=sys.stderr)
        return REFUSED
    print(pipeline.summary, file=sys.stderr) if pipeline.summary.failed else _say(str(pipeline.summary))
    return FAILED if pipeline.summary.failed else 0


def _job(file: str) -> dict[str, Any]:
    """Its module stays, so that its classes can be pickled."""
    module = sys.modules["__lazyarr_job__"] = ModuleType("__lazyarr_job__")
    module.__file__ = file
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    return vars(module)


def _script(options: argparse.Namespace) -> int:
    """Run a script that was written for NumPy, and fuse its work on large arrays."""
    from lazyarr.interop.boundary import scripts

    if not options.is_module and not Path(options.file).is_file():
        options.parser.error(f"there is no file {options.file}")
    run = scripts.run_module if options.is_module else scripts.run_file
    report = None if options.report is None else _report(options)
    with _profiled(options) if options.profile or options.trace else nullcontext(), report or nullcontext():
        run(options.file, options.arguments, report.marker if report else None)
    return FAILED if report and not report.is_written else 0


def _report(options: argparse.Namespace) -> Report:
    from lazyarr.interop.boundary.reports import Report

    parser: _Parser = options.parser
    try:
        return Report(options.report, options.file)
    except (OSError, ValueError) as error:
        parser.error(f"argument --report: {error}")


def _trace_path(options: argparse.Namespace) -> Path:
    """If its name was forgotten, this is the script, which may have any name."""
    from lazyarr.viz.document import checked_path

    parser: _Parser = options.parser
    try:
        path = checked_path(options.trace).absolute()
        if path.is_file() and path.suffix.lower() != ".json":
            with path.open("rb") as file:
                if file.read(1) not in (b"", b"{"):
                    parser.error(f"argument --trace: {options.trace!r} is not a trace, and so is not replaced")
    except OSError as error:
        parser.error(f"argument --trace: {error}")
    return path


@contextmanager
def _profiled(options: argparse.Namespace) -> Iterator[None]:
    """A script may end by `sys.exit`, and may change its folder."""
    trace, recorded = options.trace and _trace_path(options), profile()
    try:
        with recorded:
            yield
    finally:
        if options.profile:
            print(recorded, file=sys.stderr)
        if trace:
            recorded.trace(trace)


def _devices(options: argparse.Namespace) -> int:
    """List the devices, and say why any cannot be used."""
    for family in registry.names():
        for number in range(sys.maxsize):
            name = f"{family}:{number}" if number else family
            try:
                _say(f"{name:10}{registry.get(name).description}")
            except (RuntimeError, ValueError, ImportError) as error:
                if not number:
                    _say(f"{name:10}not available: {error}")
                break
    return 0


def _cache(options: argparse.Namespace) -> int:
    """Show the cache of compiled kernels, plans and unfinished reductions."""
    _say(str(settings.cache_directory()))
    for name in CACHED:
        folder = settings.cache_directory() / name
        if options.clear and folder.exists():
            shutil.rmtree(folder)
        sizes = [file.stat().st_size for file in folder.glob("*") if file.is_file()]
        print(f"  {name}: {len(sizes)} files, {format_bytes(sum(sizes))}")
    return 0
