import graphlib
import subprocess
import sys

import grimp

HEAVY = {"IPython", "anywidget", "cupy", "ipywidgets", "jupyterlab", "plotly", "torch", "workbench.viz"}


def loaded_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_importing_the_package_loads_next_to_nothing():
    assert not loaded_by("import workbench") & {*HEAVY, "numpy", "cuda"}


def test_slow_libraries_load_only_for_those_who_use_them():
    assert not loaded_by("from workbench import cli; cli.main(['layout', '(4,8):(8,1)'])") & {"ml_dtypes", "pandas"}
    assert "pandas" not in loaded_by("from workbench import kernels")


def test_the_rooms_below_viz_need_no_notebook_and_no_gpu_library():
    code = """
import importlib, pkgutil
for room in ("layout", "sim", "runtime", "kernels", "profiling"):
    package = importlib.import_module(f"workbench.{room}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        needs_torch = module.name.endswith((".in_torch", ".in_triton", ".triton_gemm")) or ".torch_ops." in module.name
        needs_torch |= ".model.rates." in module.name
        if not needs_torch:
            importlib.import_module(module.name)
"""
    assert not loaded_by(code) & HEAVY


def test_without_nvidias_packages_a_kernel_compiles_and_its_machine_code_says_what_is_missing():
    code = """
import sys
sys.modules.update(cuda=None, nvtx=None)
import workbench as wb
from workbench import kernels, layout, profiling, runtime
assert wb.chip().simulated and layout.parse("(2,3):(1,2)").size
try:
    wb.Kernel("__global__ void k() {}", "k").sass
except runtime.ToolMissing as error:
    print("REFUSED" if "needs NVIDIA's" in str(error) else error)
"""
    assert "REFUSED" in loaded_by(code)


def test_without_nvidias_packages_a_notebook_draws_and_quantises_and_compiles():
    code = """
import contextlib, io, sys
sys.modules.update(cuda=None, nvtx=None, ncu_report=None)
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in ("%load_ext workbench", "import numpy as np, workbench as wb", "assert not wb.viz.explore_swizzle().error",
             "assert (wb.quantize(np.ones((2, 32), 'f4'), 'mxfp4').dequantize() == 1).all()"):
    shell.run_cell(cell).raise_error()
from workbench import cli
assert cli.main(["doctor"]) == 0
magic = "%%cuda\\n#include <cuda_bf16.h>\\n__global__ void k() {}"
for cell, words in (magic, "registers (an estimate)"), ("k.sass", "This needs NVIDIA's"):
    with contextlib.redirect_stdout(io.StringIO()) as said:
        shell.run_cell(cell)
    (line,) = said.getvalue().strip().splitlines()
    assert words in line, line
"""
    loaded_by(code)


def test_every_public_name_resolves():
    import workbench

    assert [getattr(workbench, name).__name__.split(".")[-1] for name in workbench.__all__] == workbench.__all__


def test_no_files_import_each_other_in_a_circle():
    """An object may import `viz` to display itself, and an import for types alone does not count."""
    graph = grimp.build_graph("workbench", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) - {name, "workbench.viz"} for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 400
