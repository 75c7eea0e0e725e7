"""Makes the DSL compile for the simulated target, keep its PTX, and link its host code to our stand-ins."""

import contextlib
import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cuda.bindings.runtime import cudaLibrary_t
from cutlass._mlir.ir import Module, StringAttr  # type: ignore[attr-defined]
from cutlass.base_dsl.compiler import Compiler
from cutlass.base_dsl.dsl import BaseDSL
from cutlass.base_dsl.env_manager import EnvironmentVarManager
from cutlass.base_dsl.jit_executor import JitExecutor
from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction as Compiled

from workbench.frontends.block import current
from workbench.frontends.cute import stand_ins
from workbench.frontends.scripts.patching import patched

Function = Callable[..., object]

_PTX = "workbench.ptx"  # an attribute of the compiled module, so that the DSL's own cache keeps it
_DECLARATION = re.compile(
    r"llvm\.func @(_cu[A-Za-z]+|cuda_dialect_\w+_library_once)\(([^)]*)\)( -> \w+)?(?: attributes \{.*\})?$", re.M
)


def _keeping_ptx(compile_module: Callable[..., Module]) -> Function:
    def compile_and_keep(self: Compiler, module: Module, pipeline: str, *args: object, **options: object) -> object:
        with tempfile.TemporaryDirectory() as folder:
            asked = re.search(r"dump-ptx-path='([^']*)'", pipeline)
            stem = Path(asked[1] if asked else f"{folder}/kernels")
            if not asked:
                pipeline = pipeline.replace("cubin-format=", f"dump-ptx-path='{stem}' cubin-format=")
            compiled = compile_module(self, module, pipeline, *args, **options)
            written = (path for path in stem.parent.glob("*.ptx") if path.name.startswith(f"{stem.name}."))
            if path := max(written, key=lambda path: path.stat().st_mtime_ns, default=None):
                compiled.operation.attributes[_PTX] = StringAttr.get(path.read_text().rstrip("\0"))
        return compiled

    return compile_and_keep


def _linking_stand_ins(jit: Function) -> Function:
    def link(self: Compiler, module: Module, *args: object, **options: object) -> object:
        """Run a copy of the module, in which each function of CUDA's that it declares has a body that calls ours."""
        attributes = module.operation.attributes
        runtime = stand_ins.Runtime(StringAttr(attributes[_PTX]).value if _PTX in attributes else "")

        def define(declared: re.Match[str]) -> str:
            name, types, result = declared[1], declared[2], declared[3] or ""
            kinds = types.split(", ") if types else []
            values = [f"%a{i}" for i in range(len(kinds))]
            parameters = ", ".join(f"{value}: {kind}" for value, kind in zip(values, kinds, strict=True))
            if stand_ins.IDLE.fullmatch(name):  # Some are called as the module is destroyed, when no Python may run.
                body = "%status = llvm.mlir.constant(0 : i32) : i32"
            else:
                body = f"""%number = llvm.mlir.constant({runtime.address_of(name, kinds)} : i64) : i64
                    %function = llvm.inttoptr %number : i64 to !llvm.ptr
                    %status = llvm.call %function({", ".join(values)}) : !llvm.ptr, ({types}) -> i32"""
            end = "llvm.return %status : i32" if result else "llvm.return"
            return f"llvm.func internal @{name}({parameters}){result} {{\n{body}\n{end}\n}}"

        engine = jit(self, Module.parse(_DECLARATION.sub(define, str(module)), module.context), *args, **options)
        stand_ins.keep(runtime, engine)
        return engine

    return link


def _apart_from_gpus(module_hash: Callable[..., str]) -> Function:
    """The DSL's caches then never give a GPU what was built for the simulator, nor the other way round."""
    return lambda *args, **options: hashlib.sha256(f"simulator {module_hash(*args, **options)}".encode()).hexdigest()


def _loading(load: Function) -> Function:
    def load_library(self: Compiled) -> list[cudaLibrary_t]:
        """The handle is null, so it does no harm when the DSL later gives it to a real driver to unload."""
        stand_ins.refuse_gpus(self.engine)
        with stand_ins.raising(), patched(self, num_devices=1):
            load(self)
        return [cudaLibrary_t(0)]

    return load_library


def _running(run: Function) -> Function:
    def run_program(self: JitExecutor, arguments: list[object]) -> object:
        if getattr(self.jit_module, "cuda_library", None):  # A function without kernels can run anywhere.
            stand_ins.refuse_gpus(self.jit_module.engine)
        with stand_ins.raising():
            return run(self, arguments)

    return run_program


def _setting(name: str, value: Callable[[], object]) -> property:
    """One of the DSL's settings, whatever its environment says. What it stores counts again after the block."""
    return property(lambda _: value(), lambda settings, given: vars(settings).__setitem__(name, given))


def _target() -> str:
    """As the DSL names a GPU that it finds."""
    return f"sm_{current().capability}{'a' * (current().capability >= 90)}"


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with (
        patched(EnvironmentVarManager, arch=_setting("_arch", _target), lineinfo=_setting("lineinfo", lambda: True)),
        patched(Compiler, compile=_keeping_ptx(Compiler.compile), jit=_linking_stand_ins(Compiler.jit)),
        patched(BaseDSL, get_module_hash=_apart_from_gpus(BaseDSL.get_module_hash)),
        patched(JitExecutor, run_compiled_program=_running(JitExecutor.run_compiled_program)),
        patched(Compiled, _load_cuda_library=_loading(Compiled._load_cuda_library)),
    ):
        yield
