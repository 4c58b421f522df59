"""Runs a script or a module as Python does, with the user's own files rewritten."""

from __future__ import annotations

import ast
import builtins
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from lazyarr.interop.boundary import rewriting, steps
from lazyarr.scheduler.origin import is_own_frame, is_own_package, is_users_file

Marker = Callable[[str], rewriting.Pass]  # for a file


class RewritingLoader(SourceFileLoader):
    def __init__(self, fullname: str, path: str, marker: Marker | None) -> None:
        super().__init__(fullname, path)
        self.then = marker and marker(path)

    def get_code(self, fullname: str) -> CodeType:
        """Nothing is cached, since plain Python must never find this code."""
        path = self.get_filename(fullname)
        with _as_if_from_the_caller():
            tree: Any = compile(self.get_data(path), path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            return rewriting.compiled(tree, {}, lambda tree: compile(tree, path, "exec", dont_inherit=True), self.then)


class OwnModules:
    """Finds the modules below a folder. Installed packages are not the user's own, even if they lie there."""

    def __init__(self, home: Path, marker: Marker | None = None) -> None:
        self.home, self.marker = home.resolve(), marker

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        steps.switch(True)

    def remove(self) -> None:
        sys.meta_path.remove(self)
        steps.switch(False)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        is_source = spec and type(spec.loader) is SourceFileLoader and not is_own_package(name)
        if spec and spec.origin and is_source and self._holds(spec.origin):
            spec.loader = RewritingLoader(name, spec.origin, self.marker)
        return spec

    def _holds(self, file: str) -> bool:
        return is_users_file(file) and Path(file).resolve().is_relative_to(self.home)


def run_file(file: str, arguments: Sequence[str], marker: Marker | None = None) -> None:
    path = Path.cwd() / file
    main = _new_main(path.resolve().parent, [file, *arguments], marker)
    loader = RewritingLoader("__main__", str(path), marker)
    vars(main).update(__loader__=loader, __file__=str(path))
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    with _as_if_from_the_top():
        exec(loader.get_code("__main__"), vars(main))


def run_module(name: str, arguments: Sequence[str], marker: Marker | None = None) -> None:
    _new_main(Path.cwd(), ["-m", *arguments], marker)
    with _as_if_from_the_top():
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # which `python -m` itself calls


def _new_main(home: Path, argv: list[str], marker: Marker | None) -> ModuleType:
    """It stays after the script's last line, for its threads, its exit handlers and its pickles."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = str(home)
    OwnModules(home, marker).install()
    return main


@contextmanager
def _as_if_from_the_caller() -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise error.with_traceback(None) from None


@contextmanager
def _as_if_from_the_top() -> Iterator[None]:
    """Python ends the process in its own way, and is shown only the script's frames."""
    try:
        yield
    except BaseException as error:
        frames, hook = error.__traceback__, sys.excepthook
        while frames and is_own_frame(frames.tb_frame):
            frames = frames.tb_next
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise
