"""The extension for IPython and Jupyter."""

from __future__ import annotations

import ast
from pathlib import Path
from types import CodeType
from typing import Any

from lazyarr.graph.evaluation import profile
from lazyarr.interop.boundary import rewriting
from lazyarr.interop.boundary.scripts import OwnModules

MAGIC = "lazyarr_profile"


class Rewriting:
    """Joins the class of the shell's compiler, through which cells and the statements of `%time` and `%timeit` pass."""

    shell: Any
    modules: OwnModules

    def __call__(self, source: Any, *args: Any, **options: Any) -> CodeType:
        plain = super().__call__  # type: ignore[misc]
        if not isinstance(source, ast.AST):
            return plain(source, *args, **options)  # type: ignore[no-any-return]
        return rewriting.compiled(source, self.shell.user_ns, lambda tree: plain(tree, *args, **options))


def load(shell: Any) -> None:
    def lazyarr_profile(line: str, cell: str) -> Any:
        """Run the cell, and show the time of its fused work by line."""
        from IPython.display import display

        with profile() as recorded:
            shell.run_cell(cell)
        display(recorded)  # type: ignore[no-untyped-call]

    modules, plain = OwnModules(Path.cwd()), type(shell.compile)
    modules.install()
    shell.compile.__class__ = type(plain.__name__, (Rewriting, plain), {"shell": shell, "modules": modules})
    shell.register_magic_function(lazyarr_profile, "cell", MAGIC)


def unload(shell: Any) -> None:
    """Functions that were rewritten meanwhile go back to NumPy too."""
    shell.compile.modules.remove()
    shell.compile.__class__ = type(shell.compile).__bases__[-1]
    del shell.magics_manager.magics["cell"][MAGIC]
