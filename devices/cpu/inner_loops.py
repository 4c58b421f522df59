"""Kernels of one operation, which are called as NumPy's inner loops are. Work that has no plan yet gets its bits so."""

from __future__ import annotations

from pathlib import Path
from typing import cast

import llvmlite.binding as llvm
import numpy

from lazyarr.devices import instruction_sets, precompiled
from lazyarr.devices.codegen import abi, processors
from lazyarr.devices.cpu import CPUDevice, jit
from lazyarr.devices.cpu.symbols import supply
from lazyarr.devices.instruction_sets import InstructionSet
from lazyarr.devices.precompiled import Signature
from lazyarr.scheduler import planner
from lazyarr.scheduler.kernel import Launch
from lazyarr.scheduler.primitives import INPUT
from lazyarr.scheduler.program import HOST, Assignment, Instruction, Program

TABLE = "lazyarr_inner_loops"  # pairs of a name and a loop, and then a null name

_LINE = 1000  # elements; a kernel is the same for any other number
_EXTENT = 1 + len(abi.Chunks._fields)  # its place among the words


def compiled(signature: Signature) -> tuple[int, object]:
    """Its address, and what keeps it alive."""
    code = jit.loaded(_source(signature, "loop", instruction_sets.best()))
    return code.address("loop"), code


def write_precompiled(path: Path) -> None:
    """An object file with the `TABLE`, for the core to link."""
    triple = llvm.get_process_triple()
    machine, symbols = jit.machine_for(triple), []
    module = llvm.parse_assembly("")
    for each in instruction_sets.INSTRUCTION_SETS:
        features = ",".join(f"+{name}" for name in each.features.values())
        for signature in precompiled.signatures() if triple.partition("-")[0] in each.architectures else ():
            symbols.append(signature.symbol(each.name))
            source = _source(signature, symbols[-1], each)
            source = source.replace(" nounwind ", f' nounwind "target-features"="{features}" ')
            module.link_in(llvm.parse_assembly(source))
    module.link_in(llvm.parse_assembly(_table(symbols)))
    supply(jit.optimised(module, machine))
    path.write_bytes(machine.emit_object(module))


def _source(signature: Signature, symbol: str, instructions: InstructionSet) -> str:
    launch = _launch(signature)
    chunks, _, _, further = processors.work(launch, 1)
    packed = abi.unbound(launch, abi.packer(launch, chunks, further, has_addresses=True))
    words: list[int | str] = [*numpy.frombuffer(packed[0], numpy.int64).tolist()]
    patches = numpy.frombuffer(packed[1], numpy.int64).tolist()
    lines = [f"%words = alloca [{len(words)} x i64]", "%length = load i64, ptr %lengths"]
    words[_EXTENT] = "%length"
    for word, value in zip(patches[::3], patches[1::3], strict=True):
        lines += f"%at{word} = getelementptr ptr, ptr %places, i64 {value}", f"%place{word} = load i64, ptr %at{word}"
        words[word] = f"%place{word}"
    for place, held in enumerate(words):
        lines += f"%word{place} = getelementptr i64, ptr %words, i64 {place}", f"store i64 {held}, ptr %word{place}"
    lines += "call i64 @kernel(ptr %words, ptr null, i64 0, i64 %length, i64 0)", "ret void"
    header = f"define void @{symbol}(ptr %places, ptr %lengths, ptr %strides, ptr %extra) nounwind {{"
    kernel = jit.source(launch.kernel, instructions).replace("define ", "define internal ", 1)
    return "\n".join([kernel, header, *lines, "}"])


def _launch(signature: Signature) -> Launch:
    op, operands, varying, result = signature
    inputs = [Instruction(INPUT, (_LINE,) * varies, each, ()) for each, varies in zip(operands, varying, strict=True)]
    instructions = *inputs, Instruction(op, (_LINE,), result, tuple(range(len(inputs))))
    program = Program(instructions, (len(inputs),), frozenset())
    return cast(Launch, planner.plan(program, Assignment(((HOST, CPUDevice.capabilities),))).steps[0].work)


def _table(symbols: list[str]) -> str:
    lines = [f'@name.{each} = private constant [{len(each) + 1} x i8] c"{each}\\00"' for each in symbols]
    lines += [f"declare void @{each}(ptr, ptr, ptr, ptr)" for each in symbols]
    entries = [f"ptr @name.{each}, ptr @{each}" for each in symbols] + ["ptr null"]
    return "\n".join([*lines, f"@{TABLE} = constant [{2 * len(symbols) + 1} x ptr] [{', '.join(entries)}]"])
