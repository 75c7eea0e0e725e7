import numpy as np
import pytest
from IPython.core.error import UsageError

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
