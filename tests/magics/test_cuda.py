import time

import numpy as np
import pytest
from IPython.core.error import UsageError

from workbench.runtime.compile import compiler

FILL = "template <int A, int B = 0> __global__ void fill(int* x) { *x = A + B; }"


def value_of(shell, name):
    x = np.zeros(1, np.int32)
    shell.user_ns[name](1, 1, (x,))
    return x[0]


def test_each_kernel_becomes_a_variable(shell, capsys):
    shell.reset()
    cell = f"{FILL}\n__global__ void one(int* x) {{ *x = 1; }}\n"
    cell += "namespace n { __global__ void two(int* x) { *x = 2; } }"
    shell.run_cell_magic("cuda", "", cell)
    assert (value_of(shell, "one"), value_of(shell, "two")) == (1, 2)
    assert "fill" not in shell.user_ns
    assert "two for sm_" in capsys.readouterr().out


def test_a_cell_is_compiled_once_for_all_its_kernels(shell, monkeypatch):
    installed, calls = compiler.installed(), []
    monkeypatch.setattr(installed, "run", lambda *args, run=installed.run: calls.append(args) or run(*args))
    cell = f"// {time.time()}\n__global__ void a(int* x) {{ *x = 1; }} __global__ void b() {{}}"
    shell.run_cell_magic("cuda", "", cell + "__global__ void c(unsigned* y, int n) { *y = n; }")
    assert len(calls) == 1 and value_of(shell, "a") == 1
    assert [shell.user_ns[name].binary.parameter_types for name in "bc"] == [(), ("unsigned int*", "int")]


def test_the_first_line_names_instances_and_takes_options_from_python(shell):
    shell.user_ns["size"] = 40
    line = "fill<1> --arch sm_80 big=fill<SIZE, ON> -D SIZE={size} -DON  # two of them"
    shell.run_cell_magic("cuda", line, FILL)
    assert (value_of(shell, "fill"), value_of(shell, "big"), shell.user_ns["big"].arch) == (1, 41, "sm_80")


def test_headers_beside_the_notebook_and_our_own_are_found(shell, tmp_path, monkeypatch):
    (tmp_path / "mine.cuh").write_text("#define SEVEN 7")
    monkeypatch.chdir(tmp_path)
    cell = '#include "mine.cuh"\n#include "types.cuh"\n__global__ void k(int* x) { *x = wb::ceil_div(SEVEN, 2); }'
    shell.run_cell_magic("cuda", "", cell)
    assert value_of(shell, "k") == 4


def test_a_failed_compile_counts_lines_as_the_editor_does_and_drops_the_old_kernel(shell, capsys):
    shell.run_cell_magic("cuda", "", "__global__ void k(int* x) { *x = 1; }")
    result = shell.run_cell("%%cuda\n__global__ void k(int* x) {\n  *x = tpyo;\n}")
    assert result.error_in_exec.line == 3 and "k" not in shell.user_ns
    shown = capsys.readouterr().out
    assert "cell.cu(3): error" in shown and "Traceback" not in shown and "cuda_magic" not in shown


def test_the_cell_reaches_the_compiler_untouched(shell):
    cell = "%%cuda\n\n__global__ void k(int* x) {\n  int size = 5;\n  int a[] = {size};\n  *x = a[0]\n% 3;\n}"
    shell.run_cell(cell).raise_error()
    assert value_of(shell, "k") == 2
    assert shell.user_ns["k"].source.split("\n")[1:-1] == cell.split("\n")[1:]


@pytest.mark.parametrize(
    ("line", "cell", "words"),
    [
        ("", FILL, "as in `%%cuda fill<64>`"),
        ("", "int x;", "no __global__ function"),
        ("fill<1> fill<2>", FILL, "other=fill<2>"),
        ("", "__global__ void pass() {}", "other=pass"),
        ("--fast", FILL, "unrecognized arguments: --fast"),
        ("-D 'A", FILL, "no closing quotation"),
    ],
)
def test_a_mistake_in_the_first_line_is_one_sentence(shell, line, cell, words):
    with pytest.raises(UsageError, match=words):
        shell.run_cell_magic("cuda", line, cell)


K = "__global__ void k(int* x) { *x = 1; }"
OTHER = "__global__ void other(int* x) { *x = 2; }"


@pytest.mark.parametrize("above", ["", "\n", "\n  \n\t\n", "\r\n\r\n"])
def test_blank_lines_above_the_magic_count_as_the_editor_counts_them(shell, above):
    result = shell.run_cell(f"{above}%%cuda\n\n__global__ void k(int* x) {{\n  *x = tpyo;\n}}\n\n")
    assert result.error_in_exec.line == 4 + above.count("\n")


@pytest.mark.parametrize("cell_id", [None, "the cell"])
@pytest.mark.parametrize(
    "edited",
    [
        "\n" + K.replace("__global__", "__global"),
        "\n" + K.replace("__global__", "__global") + OTHER,
        "\n" + K.replace("k(", "k "),
        "\n" + K.replace("__global__", "") + OTHER,
        "\n/* " + K,
        " --fast\n" + K,
    ],
)
def test_a_kernel_that_a_typo_hides_does_not_stay_defined(shell, edited, cell_id):
    shell.run_cell("%%cuda\n__global__ void elsewhere(int* x) { *x = 3; }", cell_id=cell_id and "another")
    shell.run_cell(f"%%cuda\n{K}", cell_id=cell_id).raise_error()
    shell.run_cell(f"%%cuda{edited}", cell_id=cell_id)
    assert "k" not in shell.user_ns and value_of(shell, "elsewhere") == 3


def test_a_failed_cell_defines_nothing_and_spares_the_readers_own_variables(shell):
    shell.run_cell(f"%%cuda\n{K}{OTHER}", cell_id="both").raise_error()
    shell.user_ns["other"] = "mine"
    shell.run_cell(f"%%cuda k absent\n{K}", cell_id="both")
    assert "k" not in shell.user_ns and shell.user_ns["other"] == "mine"
    with pytest.raises(UsageError, match="line 3 has `__global`"):
        shell.run_cell_magic("cuda", "", f"{OTHER}\n__global void k() {{}}")


def test_instances_from_an_earlier_run_of_the_cell_stay(shell):
    for line in ("one=fill<1>", "fill<2>", "three=fill<3>"):
        shell.run_cell(f"%%cuda {line}\n{FILL}", cell_id="fill").raise_error()
    assert [value_of(shell, name) for name in ("one", "fill", "three")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("k(1, 1, (x,), stop=2)", "Line 2 of cell.cu compiled to no instruction"),
        ("k(1, 1, (x,), stop='3')", "is a line's number"),
        ("k(1, 1, (x,), stop=wb.sim.Stop(3, file='a.cuh'))", "They come from: cell.cu"),
        ("k(1, 1, x)", "go in a tuple"),
        ("k(1, 1, (x,), allow='rase')", "no fault of the kind"),
        ("wb.Kernel('', 'k', 'sm_70')", "sm_80 or later"),
        ("wb.viz.pipeline(k(1, 1, (x,)))", "trace=True"),
        ("k(1, 1, (x,)).report.events()", "trace=True"),
        ("wb.viz.pipeline(wb.viz.diagnose(k, 1, 1, (None,)).fault)", "trace=True"),
        ("wb.viz.stop(k(1, 1, (x,)))", "not a stopped run"),
        ("wb.viz.annotate(k)", "what a launch returns"),
    ],
)
def test_a_wrong_call_shows_its_message_and_none_of_our_frames(shell, capsys, code, words):
    shell.run_cell(f"%%cuda\n\n{K}")
    shell.run_cell("import numpy as np, workbench as wb; x = np.zeros(1, np.int32)")
    capsys.readouterr()
    assert shell.run_cell(code).error_in_exec
    shown = capsys.readouterr().out
    assert words in shown and f"From Python: {code}" in shown and "Traceback" not in shown


def test_a_crash_keeps_its_traceback(shell, capsys):
    shell.run_cell(f"%%cuda\n{K}")
    shell.run_cell("import numpy as np\nk(1, 1, (np.zeros(1, np.int32),), subscribers=[lambda m: int('x')])")
    assert "Traceback" in capsys.readouterr().out


def test_a_cells_kernels_share_its_variables_until_it_runs_again(shell):
    cell = "__device__ int total;\n__global__ void add(int* x) { total += 2; }\n"
    cell += "__global__ void show(int* x) { *x = total; }"
    for _ in range(2):
        shell.run_cell_magic("cuda", "", cell)
        kept = shell.user_ns["show"]
        value_of(shell, "add")
        assert value_of(shell, "show") == kept.variables["total"] == 2


def test_run_builds_the_cell_as_a_program_and_counts_lines_as_the_editor_does(shell, capsys):
    cell = """%%cuda --run --to runs -DTHREADS={1 + 1} -- "two words"
#include <cstdio>
__global__ void k(int* x) {
  *x = threadIdx.x;
}
int main(int, char** words) {
  int* x;
  cudaMalloc(&x, 4);
  k<<<1, 1>>>(x);
  printf("%s \\u00e9\\n", words[1]);
  k<<<1, THREADS>>>(x);
}"""
    fault = shell.run_cell(cell).error_in_exec
    assert (fault.kind, fault.file, fault.line) == ("race", "cell.cu", 4)
    assert "x (cudaMalloc at cell.cu:8)" in str(fault) and "*x = threadIdx.x;" in str(fault)
    assert [run.name for run in shell.user_ns["runs"]] == ["k"] and "two words é" in capsys.readouterr().out


def test_a_comment_that_names_another_cells_kernel_leaves_it_alone(shell):
    shell.run_cell("%%cuda\n__global__ void earlier() {}").raise_error()
    shell.run_cell("%%cuda\n// Launch it as earlier(1, 32).\n__global__ void later() {}").raise_error()
    assert {"earlier", "later"} <= shell.user_ns.keys()
