"""From a `Kernel` to a callable: through the cache in memory, the cache on disk, or LLVM."""

from __future__ import annotations

import ctypes
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from lazyarr.devices import disk_cache, instruction_sets, timing
from lazyarr.devices.codegen import processors
from lazyarr.devices.codegen.maths import EMITTERS
from lazyarr.devices.counters import count
from lazyarr.devices.cpu import symbols
from lazyarr.devices.cpu.ir import LLVMFunction
from lazyarr.devices.instruction_sets import InstructionSet
from lazyarr.devices.locks import fork_safe_lock
from lazyarr.scheduler.kernel import Apply, Kernel
from lazyarr.scheduler.operations import UsersOperation

MAX_LOADED = 1024


class Code:
    """Loaded machine code, which lives as long as this does."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
        symbols.bind(code)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


class Entry(NamedTuple):
    address: int
    code: Code
    call: Callable[..., int]


_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 3)


_loaded: OrderedDict[str, Entry] = OrderedDict()
_lock = fork_safe_lock()


def is_loaded(kernel: Kernel) -> bool:
    return kernel.digest in _loaded


def entry(kernel: Kernel) -> Entry:
    found = _loaded.get(kernel.digest)
    if found is not None:
        return found
    with timing.span("compile", "LLVM"), _lock:
        if kernel.digest not in _loaded:
            if len(_loaded) >= MAX_LOADED:
                _loaded.popitem(last=False)
            code = Code(machine_code(source(kernel), _linked(kernel)))
            _loaded[kernel.digest] = Entry(address := code.address("kernel"), code, _KERNEL(address))
        return _loaded[kernel.digest]


def loaded(ir: str) -> Code:
    """Code that is no kernel of a plan."""
    with timing.span("compile", "LLVM"), _lock:
        return Code(machine_code(ir))


def source(kernel: Kernel, instructions: InstructionSet | None = None) -> str:
    """By default for this processor."""
    instructions = instructions or instruction_sets.best()
    function = LLVMFunction(instructions)
    processors.write(kernel, function, EMITTERS, instructions.register_bytes)
    return function.text()


def _linked(kernel: Kernel) -> list[UsersOperation]:
    operations = (value.users for value in kernel.values if isinstance(value, Apply) and value.users)
    return list({each.symbol: each for each in operations}.values())


def machine_code(ir: str, linked: Sequence[UsersOperation] = ()) -> bytes:
    """The IR is its own key, so no change to the code that writes it can meet a stale entry."""
    key = "\n".join((llvmlite.__version__, llvm.get_process_triple(), *_processor(), ir))
    code = disk_cache.load("kernel", key)
    if code is None:
        with llvm.create_context() as context, optimised(llvm.parse_assembly(ir, context), _compiler()) as module:
            if linked:
                _take_in(module, linked, context)
            symbols.supply(module, context)
            code = bytes(_compiler().emit_object(module))
        count("kernels_compiled")
        disk_cache.save("kernel", key, code)
    return code


def optimised(module: Any, machine: Any) -> Any:
    """The IR is already vectorised and hoisted, so a few clean-ups do as well as LLVM's own pipeline."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder:
        _run_once(passes, module, builder)
    return module


def _run_once(passes: Any, module: Any, builder: Any) -> None:
    """llvmlite's `close` would not free the passes: another base class hides their `_dispose`."""
    passes.run(module, builder)
    llvm.NewPassManager._dispose(passes)
    passes.detach()


def _take_in(module: Any, linked: Sequence[UsersOperation], context: Any) -> None:
    for each in linked:
        module.link_in(llvm.parse_assembly(each.ir, context))
        function = module.get_function(each.symbol)
        function.linkage = "internal"
        function.add_function_attribute("alwaysinline")
    optimise_fully(module)


def optimise_fully(module: Any) -> None:
    """LLVM's own pipeline, which inlines, and vectorises scalar code where it can."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = True
    with llvm.create_pass_builder(_compiler(), options) as builder:
        _run_once(builder.getModulePassManager(), module, builder)


@cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    unused = instruction_sets.unused_features(llvm.get_process_triple().partition("-")[0])
    features = [llvm.get_host_cpu_features().flatten(), *(f"-{name}" for name in unused)]
    return llvm.get_host_cpu_name(), ",".join(filter(None, features))


def _new_machine() -> Any:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    # Level 2 takes a fifth longer, and gave no faster code on any workload.
    return target.create_target_machine(cpu=name, features=features, opt=1, jit=True)


def machine_for(triple: str) -> Any:
    """For code that is linked into a library, and runs on any processor that has its functions' features."""
    _processor()
    return llvm.Target.from_triple(triple).create_target_machine(opt=1, reloc="pic", codemodel="default")


_compiler = cache(_new_machine)
