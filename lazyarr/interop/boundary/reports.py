"""`lazyarr script --report`."""

from __future__ import annotations

import os
import sys
from functools import partial
from types import TracebackType

from lazyarr.core import Stopwatch
from lazyarr.interop.boundary import advice, marking
from lazyarr.interop.boundary.rewriting import Pass
from lazyarr.viz import document, run_page
from lazyarr.viz.runs import Run

SUFFIXES = ".html", ".htm"


class Report:
    """Times its block, and writes the page however that ends. The script may change its folder, or fork."""

    def __init__(self, path: str, script: str) -> None:
        self._path, self._script = document.checked_path(path).absolute(), script
        is_there = os.path.lexists(self._path)
        if self._path.exists() and os.path.exists(script) and self._path.samefile(script):
            raise ValueError(f"{path} is the script itself")
        if self._path.resolve().suffix.lower() not in SUFFIXES:  # if it was forgotten, this is the script
            raise ValueError(f"the page's name must end in .html, and {path!r} does not")
        self._path.open("ab").close()  # only this shows that it can be written
        if not is_there:
            self._path.unlink()
        self._stopwatch, self._statements, self._process = Stopwatch(), marking.Statements(), os.getpid()
        self.is_written = False

    def marker(self, file: str) -> Pass:
        return partial(marking.mark, self._statements, file)

    def __enter__(self) -> None:
        self._stopwatch.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        self._stopwatch.__exit__()
        if os.getpid() != self._process:
            self.is_written = True  # by the parent
            return
        run = Run(self._stopwatch, list(self._statements.values()))
        try:
            run_page.write(self._path, os.path.basename(self._script), run, advice.on(run), _ending(error))
        except OSError as failure:
            print(f"lazyarr script: the report was not written: {failure}", file=sys.__stderr__)
        else:
            self.is_written = True


def _ending(error: BaseException | None) -> list[str]:
    """An error's message is left out, since it may hold data."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return []
    if isinstance(error, SystemExit):
        return [f"The script exited with status {error.code if isinstance(error.code, int) else 1}."]
    how = "was interrupted" if isinstance(error, KeyboardInterrupt) else f"raised `{type(error).__name__}`"
    return [f"The script {how}. This is the run up to there."]
