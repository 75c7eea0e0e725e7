"""The kernels and variables that nvcc's code registers before main(), and what a program may ask about them."""

import re
import subprocess
from dataclasses import dataclass, field

from workbench import frontends, sim
from workbench.frontends.programs import modules
from workbench.frontends.programs.build import binutil
from workbench.frontends.programs.calls.table import Dim3, Int, call
from workbench.frontends.programs.errors import Code, ProgramError, Refused
from workbench.frontends.programs.heap import Block
from workbench.frontends.programs.modules import Function, Module
from workbench.frontends.programs.session import Session
from workbench.runtime import H100, Kernel
from workbench.runtime.compile import diagnostics
from workbench.sim import ptx
from workbench.sim.ptx.names import readable

PORTABLE_CLUSTER = 8
_WITHOUT_OPTING_IN = 48 << 10  # bytes of shared memory
_LONGEST_LABEL = 100


@dataclass
class Registered:
    """By the address of what stands for each in host code."""

    functions: dict[int, Function] = field(default_factory=dict)
    symbols: dict[int, tuple[Module, str]] = field(default_factory=dict)
    modules: list[Module] = field(default_factory=list)


@call()
def __cudaRegisterFatBinary(cuda: Session, wrapper: int) -> int:
    text = modules.read_ptx(cuda.process, wrapper)
    for name in cuda.lines.given:  # nvcc has put the working folder before it.
        text = re.sub(rf'(\.file\s+\d+ ")[^"]*/{re.escape(name)}"', rf'\g<1>{name}"', text)
    cuda.part(Registered).modules.append(module := Module(text))
    return cuda.keep(module)


@call()
def __cudaRegisterLinkedBinary(cuda: Session, register: int, wrapper: int) -> None:
    """With -rdc=true. nvlink would have written this function."""
    cuda.get(handle := __cudaRegisterFatBinary(cuda, wrapper), Module).is_relocatable = True
    cuda.process.call(register, handle)


@call()
def __cudaRegisterFunction(cuda: Session, module: int, stub: int, _: int, name: int) -> None:
    cuda.part(Registered).functions.setdefault(stub, Function(cuda.get(module, Module), cuda.process.text_at(name)))


@call()
def __cudaRegisterVar(cuda: Session, module: int, shadow: int, _: int, name: int) -> None:
    cuda.part(Registered).symbols.setdefault(shadow, (cuda.get(module, Module), cuda.process.text_at(name)))


@call()
def __cudaRegisterManagedVar(cuda: Session, module: int, pointer: int, _: int, name: int) -> None:
    cuda.get(module, Module).managed[pointer] = cuda.process.text_at(name)


@call()
def __cudaInitModule(cuda: Session, module: int) -> int:
    _load(cuda, cuda.get(module, Module))
    return 1


def _load(cuda: Session, module: Module) -> None:
    """At a module's first use: link it, and put its managed variables where the host sees them."""
    everything = cuda.part(Registered).modules
    if not module.ptx:
        raise ProgramError("A kernel came in an object or library without readable PTX. Give its source file instead.")
    if module.is_relocatable:
        modules.link([each for each in everything if each.is_relocatable])
    for each in (each for each in everything if each.variables is module.variables):
        while each.managed:
            pointer, name = each.managed.popitem()
            if not ((block := block_of(cuda, each, name)).is_shared):
                initial, block = block.data, cuda.heap.allocate(block.size, "managed", block.name, cuda.process)
                sim.host.copy(block.data, initial)
                each.variables[name], block.is_variable = block.data, True
            cuda.give(pointer, "Q", block.pointer)


def block_of(cuda: Session, module: Module, name: str) -> Block:
    parsed = ptx.parse(module.ptx)
    declared = parsed.scope.variables[name]
    address = sim.variables.address(declared, parsed, module.variables)
    block = cuda.heap.at(address) or cuda.heap.add(module.variables[name], "device", readable(name))
    block.is_variable = True
    module.known.add(name)
    return block


def variable(cuda: Session, symbol: int) -> Block:
    if (block := cuda.heap.near(symbol)) and block.is_variable and block.is_shared:
        return block
    if symbol not in cuda.part(Registered).symbols:
        cure = "Pass the variable itself: neither its address nor its name in quotes."
        raise Refused(Code.INVALID_SYMBOL, "is given something other than a device variable.", cure=cure)
    module, name = cuda.part(Registered).symbols[symbol]
    _load(cuda, module)
    return block_of(cuda, module, name)


@call()
def cudaGetSymbolAddress(cuda: Session, out: int, symbol: int) -> None:
    cuda.give(out, "Q", variable(cuda, symbol).pointer)


@call()
def cudaGetSymbolSize(cuda: Session, out: int, symbol: int) -> None:
    cuda.give(out, "Q", variable(cuda, symbol).size)


def function(cuda: Session, stub: int) -> tuple[Function, Kernel]:
    if not (found := cuda.part(Registered).functions.get(stub)):
        text = "is given a function that is not a __global__ one."
        raise Refused(Code.INVALID_DEVICE_FUNCTION, text, "limit", "Pass the kernel itself.")
    if found.kernel is None:
        _load(cuda, found.module)
        text, used = found.module.ptx, diagnostics.resources(cuda.build.log, found.entry)
        sources = {name: cuda.lines.texts[name] for name in ptx.files_named(text).values()}
        fmad = not cuda.command.has("--?fmad[= ]false|-G|--device-debug")
        found.kernel = frontends.load(
            text, found.entry, sources=sources, label=_label(found.entry), resources=used, fmad=fmad
        )
    return found, found.kernel


def _label(entry: str) -> str:
    """As C++ writes it, without its parameters. A long list of template arguments is left out."""
    command = [binutil("c++filt"), "--no-params", "--no-recurse-limit", entry]
    name = subprocess.run(command, capture_output=True, text=True).stdout.strip() or entry
    name = name.replace("(anonymous namespace)::", "")
    return name if len(name) <= _LONGEST_LABEL else re.sub(r"<.*", "<...>", name)


def dynamic_shared_limit(found: Function, kernel: Kernel) -> int:
    default = _WITHOUT_OPTING_IN - kernel.binary.resources.static_shared_bytes
    return default if found.most_dynamic_shared is None else found.most_dynamic_shared


def own_cluster(found: Function, kernel: Kernel) -> Dim3 | None:
    """The one that the kernel declares, or that an attribute gave it."""
    sides = kernel.binary.signature.directives.get("reqnctapercluster", found.cluster)
    return Dim3(*(*sides, 1, 1)[:3]) if all(sides) else None


def most_threads(kernel: Kernel) -> int:
    directives = kernel.binary.signature.directives
    x, y, z = (*(directives.get("maxntid") or directives.get("reqntid") or (1024,)), 1, 1)[:3]
    return min(x * y * z, 1024, 32 * sim.limits.warps_with(kernel.binary.resources.registers))


@call("cudaGetKernel", "cudaGetFuncBySymbol")
def __cudaGetKernel(cuda: Session, out: int, stub: int) -> None:
    cuda.give(out, "Q", stub)


@call()
def cudaFuncGetAttributes(cuda: Session, out: int, stub: int) -> None:
    found, kernel = function(cuda, stub)
    used, directives = kernel.binary.resources, kernel.binary.signature.directives
    constants = sum(v.size for v in ptx.parse(kernel.ptx).scope.variables.values() if v.space == "const")
    cluster = own_cluster(found, kernel) or found.cluster
    cuda.give(
        out,
        "3Q13i",
        *(used.static_shared_bytes, constants, used.stack_bytes, most_threads(kernel), used.registers),
        *(cuda.capability, cuda.capability, 0, dynamic_shared_limit(found, kernel), -1),
        *("explicitcluster" in directives, *cluster, 0, found.allows_large_clusters),
    )


@call()
def cudaFuncSetAttribute(cuda: Session, stub: int, attribute: Int, value: Int) -> None:
    found, kernel = function(cuda, stub)
    match attribute:
        case 8:  # MaxDynamicSharedMemorySize
            room = sim.limits.shared_limit(cuda.capability) - kernel.binary.resources.static_shared_bytes
            if not 0 <= value <= room:
                raise Refused(Code.INVALID_VALUE)
            found.most_dynamic_shared = value
        case 11 | 12 | 13:  # RequiredClusterWidth, Height and Depth
            found.cluster[attribute - 11] = value
        case 14:  # NonPortableClusterSizeAllowed
            found.allows_large_clusters = bool(value)
        case 9 | 15:  # PreferredSharedMemoryCarveout and ClusterSchedulingPolicyPreference change only speed.
            pass
        case _:
            raise Refused(Code.INVALID_VALUE)


def resident_blocks(found: Function, kernel: Kernel, threads: int, shared: int, cluster: tuple[int, ...]) -> int:
    if not threads:
        raise Refused(Code.INVALID_VALUE)
    if threads > most_threads(kernel) or shared > dynamic_shared_limit(found, kernel):
        return 0
    return kernel.resident_blocks(H100, threads, shared, cluster)


@call("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    cuda: Session, out: int, stub: int, threads: Int, shared: int
) -> None:
    cuda.give(out, "i", resident_blocks(*function(cuda, stub), threads, shared, (1,)) // H100.sm_count)
