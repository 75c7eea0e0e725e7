import re

import numpy as np
import pytest
from IPython.core.error import UsageError

import workbench as wb


def test_each_function_becomes_a_variable(shell, capsys):
    cell = "void fill(int* x) { *x = N; }\nint lambda(void) { return 4; }\nvoid deep(int** x) { int unused; }"
    shell.run_cell_magic("sme", "-DN=7 -Wall  # seven", cell)
    x = np.zeros(1, np.int32)
    assert "fill ran on" in repr(shell.user_ns["fill"](x)) and x[0] == 7
    assert shell.user_ns["lambda_"]().value == 4
    said = capsys.readouterr().out
    assert "Compiled fill, lambda_." in said and "cannot call deep" in said and "cell.c:4:26: warning: unused" in said


def test_lines_are_the_editors_and_a_failed_compile_removes_the_old_function(shell):
    shell.run_cell_magic("sme", "", "void f(int* x) {\n  x[1] = 1;\n}")
    with pytest.raises(wb.KernelFault) as fault:
        shell.user_ns["f"](np.zeros(1, np.int32))
    with pytest.raises(wb.CompileError) as error:
        shell.run_cell_magic("sme", "", "void f(int* x) {\n  y[1] = 1;\n}")
    assert fault.value.line == error.value.line == 3 and "f" not in shell.user_ns


def test_assert_names_the_editors_line(shell):
    shell.run_cell_magic("sme", "", "#include <assert.h>\nvoid f(int n) {\n  assert(n > 0);\n}")
    with pytest.raises(wb.KernelFault, match="line 4: f fails the assertion `n > 0`") as fault:
        shell.user_ns["f"](0)
    assert "assert(n &gt; 0)" in re.sub("<.*?>", "", fault.value._repr_html_())


def test_a_header_beside_the_notebook(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.h").write_text("#define ANSWER 42")
    shell.run_cell_magic("sme", "", '#include "mine.h"\nint f(void) { return ANSWER; }')
    assert shell.user_ns["f"]().value == 42


@pytest.mark.parametrize("magic", ["cuda", "sme", "nsys", "ncu", "perf"])
def test_an_unclosed_quote_gets_one_sentence_from_every_magic(shell, magic):
    with pytest.raises(UsageError, match=f"%%{magic}: no closing quotation"):
        shell.run_cell_magic(magic, "-o 'x", "pass")


def test_what_would_fault_on_an_m4_is_named(shell, capsys):
    cell = "__arm_locally_streaming void f(float* x) { *x += 1; }"
    shell.run_cell_magic("sme", "", cell)
    assert "M4" not in capsys.readouterr().out
    shell.run_cell_magic("sme", "-mcpu=generic+sve+sme", cell)
    assert "would fault on an Apple M4: `cntd" in capsys.readouterr().out


@pytest.mark.parametrize(("line", "words"), [("", "not static"), ("f", "`f` is none")])
def test_misuse(shell, line, words):
    with pytest.raises(UsageError, match=words):
        shell.run_cell_magic("sme", line, "static void f(void) {}")


def test_a_function_that_a_typo_hides_does_not_stay_defined(shell):
    shell.run_cell("%%sme\nint g(void) { return 1; }").raise_error()
    result = shell.run_cell("\n\n%%sme\nint g(void { return 1; }")
    assert result.error_in_exec.line == 4 and "g" not in shell.user_ns
