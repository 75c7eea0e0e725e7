import io

import pytest

from workbench.cli import main


@pytest.fixture
def printed(capsys):
    def run(*words):
        assert main(["layout", *words]) == 0
        return capsys.readouterr().out

    return run


def test_a_layout_prints_as_a_table(printed):
    assert printed("(2,3):(3,1)").splitlines() == [
        "(2,3):(3,1)  (row down, column across)",
        "   0 1 2",
        "0  0 1 2",
        "1  3 4 5",
        "",
        "size 6, rank 2, depth 1, cosize 6, distinct offsets 6",
    ]


def test_pasted_text_comes_from_standard_input(printed, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("tile: (_2, _3) :\r\n (_3, _1)\r\n"))
    assert printed("-") == printed("(2,3):(3,1)")


def test_colour_is_for_terminals_or_on_request(printed):
    assert "\x1b[" not in printed("8:1")
    assert "\x1b[48;2;" in printed("8:1", "--color", "always")


def test_a_large_layout_is_cut_unless_asked_for_whole(printed):
    assert "of 100 x 100 cells" in printed("(100,100)")
    assert " 9999" in printed("(100,100)", "--all")


def test_atoms_expressions_banks_and_code(printed):
    assert "T6V3" in printed("SM80_16x8x16_F32F16F16F32_TN")
    assert "Registers (m,k)" in printed("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "--operand", "a")
    assert printed("coalesce((2,4):(1,2))") == printed("8:1")
    assert "result = (4,(2,3)):(2,(1,8))" in printed("--explain", "logical_divide", "24:1", "4:2")
    assert "takes 128 wavefronts; 16 is ideal" in printed(
        "(16,64):(64,1)", "--element", "bf16", "--access", "ldmatrix.x4"
    )
    assert "Shape<_2, _3>" in printed("(2,3)", "--code").replace(",_", ", _")


def test_the_element_type_puts_the_dsls_swizzle_on_bytes(printed):
    words = "--element", "f16", "--access", "ldmatrix.x4"
    assert "takes 16 wavefronts; 16 is ideal" in printed("S<3,4,3> o 0 o (16,64):(64,1)", *words)


def test_a_picture_is_saved(printed, tmp_path):
    printed("(4,4)", "--save", str(tmp_path / "a.png"))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["(4,8):(8"], "^"),
        (["SM80_16x8x16_F32F16F16F32_TM"], "Did you mean"),
        (["(4,8)", "--access", "ldmatrix.x4"], "give its type"),
        (["S<3,4,3> o 0 o (8,64):(64,1)"], "--element bf16"),
        (["(4,8)", "--operand", "A"], "one atom"),
        (["--explain", "composition", "(6,2):(1,7)", "(3,2):(2,3)"], "(2,1)"),
    ],
)
def test_a_mistake_is_one_message_and_a_failure(capsys, words, message):
    assert main(["layout", *words]) == 1
    out, err = capsys.readouterr()
    assert message in err and not out
