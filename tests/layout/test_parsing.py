import pickle
import re
import time
from random import Random

import numpy as np
import pytest

from tests.layout.support import DATA, any_layout, records
from workbench import layout
from workbench.layout import ComposedLayout, Layout, LayoutError, ParseError, Swizzle, parse

PRINTED = (DATA / "cute/printed.txt").read_text().splitlines()
TILE = Layout((4, 8), (8, 1))
SW128 = layout.smem_atom("K", 128, 16)

SPELLINGS = [
    "(4,8):(8,1)",
    "  ( 4 , 8 ) : ( 8 , 1 )\r\n",
    "(4,\n 8):\n(8,\n\t1)",
    "(_4,8):(_8,_1);",
    "(4,8,):(8,1,)",
    "[4, 8]:[8, 1]",
    "((4,8):(8,1))",
    "'(4,8):(8,1)'",
    "`(4,8):(8,1)`.",
    "\ufeff(4,\u00a08):(8,\u200b1)",
    "\u201c(4,8):(8,1)\u201d",
    "\uff084\uff0c8\uff09\uff1a\uff088\uff0c1\uff09",
    "(4,2*4):(0x8,1u)",
    "(4,8):(8,1)  // row-major",
    "# a tile\n(4,8):(8,1) /* rows */",
    "tAgA: (4,8):(8,1)",
    "  mA : (4,8):(8,1)",
    "sA:(4,8):(8,1)",
    "A(4,8):(8,1)",
    "layout (4,8):(8,1)",
    "Layout: (4,8):(8,1)",
    "o_tile = (4,8):(8,1)",
    "a o b: (4,8):(8,1)",
    "S = (4,8):(8,1)",
    "C: (4,8):(8,1)",
    "thread 3: (4,8):(8,1)",
    "thread 3, block 0 -> (4,8):(8,1)",
    "row-major tile (4,8):(8,1)",
    "A (M,K): (4,8):(8,1)",
    "tCrA(_,_,0): (4,8):(8,1)",
    "Out[12]: (4,8):(8,1)",
    ">>> (4,8):(8,1)",
    "[rank 0] sA: (4,8):(8,1)",
    "gA.layout() = (4,8):(8,1)",
    "(_4,_8):(_8,_1)\n       0    1\n    +----+----+\n 0  |  0 |  1 |\n    +----+----+\n",
    "Layout<Shape<_4,_8>, Stride<_8,_1>>",
    "Layout<Shape <_4, Int<8>>,\n       Stride<Int< 8 >, _1>>{}",
    "using SmemLayout = cute::Layout<cute::Shape<cute::_4, cute::_8>, cute::Stride<cute::_8, cute::_1>>;",
    "const cute::Layout<cute::tuple<cute::C<4>, cute::C<8> >, cute::tuple<cute::C<8>, cute::C<1> > >",
    "auto a = make_layout(make_shape(Int<4>{}, 8), make_stride(_8{}, _1{}));",
    "decltype(make_layout(Shape<_4,_8>{}, LayoutRight{}))",
    "make_layout(4:8, 8:1)",
    "cute.make_layout((4, 8), stride=(8, 1))",
    "cute.make_ordered_layout((4, 8), order=(1, 0))",
    '!cute.layout<"(4,8):(8,1)">',
    "Layout((4, 8), (8, 1))",
    "composition((8,4):(1,8), (4,8):(8,1))",
    "32:1 \u2218 (4,8):(8,1)",
    "upcast<2>((4,16):(16,1))",
]


@pytest.mark.parametrize("line", PRINTED)
def test_what_cute_prints_comes_back_less_its_underscores(line):
    assert str(parse(line)) == re.sub(r"_(?=-?\d)", "", line)
    assert parse(str(parse(line))) == parse(line) == parse(f"tensor: {line}\n")


def test_pointers_swizzles_and_coordinates_mean_what_cute_means():
    plain = Swizzle(3, 3, 3)(layout.row_major((8, 64)).offsets())
    for line in (PRINTED[8], PRINTED[10], PRINTED[16]):
        assert np.array_equal(parse(line).offsets(), plain)
    assert np.array_equal(parse(PRINTED[17]).offsets()[:8, :, 0], plain)
    assert parse(PRINTED[13]).element_bits == 16 and parse(PRINTED[13])(2, 3) == 515
    assert parse(PRINTED[18]).offsets().min() == -24
    assert parse(PRINTED[23])(5, 6, 2) == (133, 134)
    assert parse(PRINTED[23]).coordinates()[5, 6, 2].tolist() == [133, 134]
    assert parse(PRINTED[24])((1, 3), 7) == ((1, 3), 7)
    with pytest.raises(LayoutError, match="coordinates"):
        parse(PRINTED[21]).offsets()


def test_a_swizzled_pointer_acts_on_the_absolute_address():
    tile = parse("Sw<3,4,3>_smem_ptr[16b](0x7f0000000180) o (8,64):(64,1)")
    addresses = layout.swizzle_address(0x180 + 2 * tile.layout.offsets(), 128)
    assert np.array_equal(tile.offsets(), (addresses - 0x180) // 2)


@pytest.mark.parametrize("text", SPELLINGS)
def test_spellings_of_one_layout(text):
    assert parse(text) == TILE


@pytest.mark.parametrize(
    "text",
    [
        "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)",
        "Sw<3,3,3>o0o(8,64):(64,1)",
        "S<3,3,3> o 0 o (8,64):(64,1)",
        "smem layout: Swizzle<3, 3, 3> o (8,64):(64,1)",
        "Swizzle(3,3,3) o (8,64):(64,1)",
        "composition(Swizzle<3,3,3>{}, Layout<Shape<_8,_64>, Stride<_64,_1>>{})",
        "ComposedLayout<Swizzle<3,4,3>, smem_ptr_flag_bits<16>, Layout<Shape<_8,_64>, Stride<_64,_1>>>",
        "GMMA::Layout_K_SW128_Atom<cutlass::half_t>{}",
        "tile_to_shape(GMMA::Layout_K_SW128_Atom<bfloat16_t>{}, Shape<_8,_64>{})",
        "cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, cute.make_layout((8, 64), stride=(64, 1)))",
        "tensor<ptr<f16, smem, align<1024>, S<3,4,3>> o (8,64):(64,1)>",
        "Sw<3,4,3>_smem_ptr[16b](0x7f00c00) o (_8,_64):(_64,_1):\n  1.00e+00  2.00e+00\n",
    ],
)
def test_spellings_of_the_128_byte_swizzle(text):
    assert np.array_equal(parse(text).offsets(), SW128.offsets())


PRINTS = [record["text"] for record in records("cute/tensor_prints")]


def printed(start):
    return parse(next(text for text in PRINTS if start in text))


@pytest.mark.parametrize("text", PRINTS, ids=lambda text: text[:24])
def test_a_print_gives_its_layout_whatever_became_of_its_line_breaks(text):
    bare = re.sub(r"_(?=-?\d)", "", text)
    spelled = re.search(r'(?:^| o |")([(),\d]+:[-(),\d@]*[\d)])', bare)[1]
    found = parse(text)
    assert str(getattr(found, "layout", found)) == spelled
    for pasted in (text.replace("\n", " "), text.replace("\n", ""), text.replace("\n", "\r\n"), f"tCsA: {text}"):
        assert parse(pasted) == found
    assert parse(str(found)) == found


def test_iterators_mean_what_cute_means():
    """The offsets are those of `&tensor(row, column)` in the program that made the prints."""
    for sparse in (printed("_smem_sparse<2>"), printed(" o smem_sparse<2>")):
        assert (sparse(1, 0), sparse(3, 38), sparse.element_bits) == (144, 406, 8)
    assert (printed("M_0|")(0, 0), printed("M_0|")(1, 9)) == (304, 369)
    assert printed("tmem_[32b]").pointer == layout.Pointer(32, "tmem", 0x200040)
    assert printed("counting_iter")(1, 1) == 10 and printed("gmem_subptr").element_bits == 4
    assert printed("f4E2M1FN").element_bits == 4 and printed("ptr<i1").element_bits == 1
    assert printed("[1b](unset)") == parse("ComposedLayout<Swizzle<3,4,3>, smem_ptr_flag, (8,1024):(1024,1)>")
    assert parse("Sw<3,4,3> o smem_sparse<16>_ptr[8b](unset) o 4096:1").swizzle == Swizzle(3, 8, 3)
    assert parse("tensor(raw_ptr(0x480: f16, smem, S<3,4,3>) o (8,64):(64,1), data=")(0, 0) == 8


@pytest.mark.parametrize(
    "text",
    [
        "tensor(raw_ptr(0x00007f5f81200400: f32, gmem, align<4>) o (4,8):(8,1), data=",
        "tensor(raw_ptr(0x7f5f81200400: f32, gmem) o (4,8):(8,1))",
        "# tensor(raw_ptr(0x400: bf16, smem) o (4,8):(8,1), data=\n#   [[ 0.0, ..., nan, ]])",
        "// tCrA:   UMMA::DescriptorIterator o (_4,_8):(_8,_1)",
        'tensor<Value(%4 = "cute.get_iter"(%3) : (!cute_nvgpu.smem_desc_view<!cute_nvgpu.smem_desc, "(4,8):(8,1)">) '
        "-> !cute_nvgpu.smem_desc) o (4,8):(8,1)>",
        '!cute_nvgpu.smem_desc_view<!cute_nvgpu.smem_desc, "(4,8):(8,1)">',
        "smem_ptr[16b](SMEM_ADDR_A) o (_4,_8):(_8,_1)",
        "gmem_ptr[16b](0x7f..) o (_4,_8):(_8,_1)",
        "gmem_ptr[16b](000001F4A3C01000) o (_4,_8):(_8,_1)",
        "gmem_sparse<16>_ptr[_1/_2b](0x7f00) o (_4,_8):(_8,_1)",
        "trans_counting_iter(0) o (_4,_8):(_8,_1)",
        "ptr[32b](0x7f00) o (_4,_8):(_8,_1):" + "1234567890" * 9,
        "ptr[32b](0x7f00) o (_4,_8):(_8,_1):" + "  1.00e+00" * 50_000,
    ],
    ids=lambda text: text[:24],
)
def test_prints_that_were_shortened_kept_in_comments_or_are_long(text):
    assert np.array_equal(parse(text).offsets(), TILE.offsets())


@pytest.mark.parametrize(
    "text", ["8:1:2", "8:1 2", "(4,8):(8,1) (2,2)", "ptr[8b](0x0) o 2:1:  0  1 ptr[8b](0x0) o 4:1"]
)
def test_a_slip_or_a_second_print_is_not_taken_for_values(text):
    with pytest.raises(ParseError):
        parse(text)


def test_a_function_that_is_given_the_element_type_puts_the_dsls_swizzle_on_bytes():
    text = "S<3,4,3> o 0 o (64,64):(64,1)"
    assert layout.Access.matrices("ldmatrix.x4", (64, 64)).cost(text, "f16") == (64, 64)
    assert layout.descriptor(text, element="f16").swizzle == 128
    with pytest.raises(LayoutError, match="give the element type"):
        layout.as_tile(text)
    for unambiguous in ("S<3,3,3> o 0 o 512:1", "Sw<3,4,3> o _0 o 512:1", "S<0,4,3> o 0 o 512:1"):
        assert layout.as_tile(unambiguous, "f16") == parse(unambiguous)


def test_the_dsls_swizzle_acts_on_elements_until_it_is_put_on_a_pointer():
    text = "S<3,4,3> o 0 o (8,64):(64,1)"
    assert parse(text)(2, 0) == 144 and parse(text)(1, 0) == 64
    assert parse(text, pointer_to="bf16") == SW128


def test_integers_shapes_tilers_and_swizzles():
    assert parse("24") == 24 and parse("_24") == 24 and parse("n = 24") == 24
    assert parse("(128, 64)") == (128, 64) == parse("Shape<_128,_64>")
    assert parse("<3:3, 8, _>") == (Layout(3, 3), 8, None) == parse("Tile<Layout<_3,_3>, _8, Underscore>")
    assert parse("(3:3, 8:1)") == parse("<3:3,8:1>")
    assert parse("Sw<2,0,\u22122>") == Swizzle(2, 0, -2)
    assert parse("(4):(2)") != parse("4:2") == parse("mode 4:2") == parse("mode 0: 4:2") == parse("L _4:_2")
    for text in {text for record in records("cute/algebra") for text in record["args"]}:
        assert str(parse(text)) == text


@pytest.mark.parametrize(
    ("marked", "reason"),
    [
        ("^", "text ends"),
        ("A: (4,8:(8,1^", "text ends"),
        ("(4,8):(8,1^", "expected ',' or '\\)'"),
        ("(4,8):(8,1)^)", "end of the layout"),
        ("(4 ^8):(8,1)", "expected ','"),
        ("(4,^,8):(8,1)", "expected a number"),
        ("(4,8):^(8,1,2)", "not nested alike"),
        ("A: (4,8):^((8,1),2)", "not nested alike"),
        ("^(4,0):(1,4)", "at least 1"),
        ("^(4,-8):(1,4)", "at least 1"),
        ("(4,8^.5):(1,4)", "expected"),
        ("(^M,N):(1,4)", "'M' has no value"),
        ("^M:1", "not names"),
        ("(4,^?):(1,4)", "run time"),
        ("^():()", "empty"),
        ("^Sw<3,3,2> o 0 o 8:1", "overlap"),
        ("^Sw<3,0,3> o smem_ptr[16b](unset) o 64:1", "split"),
        ("^Sw<3,3,3> o 0 o (8,64)", "ends in a layout"),
        ("^compositon(8:1, 4:1)", "did you mean composition"),
        ("^complement(4:1, 8, 9)", "too many"),
        ("(4,8):(8,1)\n^(2,2):(1,2)", "line 2, column 1"),
        ("^__import__('os')", "has no value"),
        ("^99999999999999999999:1", "64 bits"),
    ],
)
def test_a_mistake_gets_its_position(marked, reason):
    with pytest.raises(ParseError, match=reason) as caught:
        parse(marked.replace("^", ""))
    assert caught.value.position == marked.index("^")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "(" * 50_000,
        "<" * 50_000,
        "Int<" * 20_000,
        "a " * 49_000,
        "a(" * 40_000,
        "a(b): " * 16_000,
        "x 1: " * 19_000,
        "9" * 50_000,
        "1*" * 40_000,
        "/*" * 40_000,
        "8:1" + " 1" * 40_000,
        "8:1 o " * 16_000,
        "1," * 60_000,
    ],
    ids=lambda text: text[:8],
)
def test_long_and_deep_text_is_refused_without_delay(text):
    started = time.process_time()
    with pytest.raises(LayoutError):
        parse(text)
    assert time.process_time() - started < 5


def test_all_three_printed_forms_read_back():
    random = Random(0)
    for _ in range(150):
        plain = any_layout(random, 4, strides=(0, 1, -3, 48, 4096, 1 << 40))
        swizzled = ComposedLayout(plain, Swizzle(2, random.randrange(4), random.choice([-2, 3])), random.randrange(9))
        for value in (plain, swizzled):
            assert parse(str(value)) == parse(layout.to_cpp(value)) == parse(layout.to_dsl(value)) == value
    for line in (PRINTED[10], PRINTED[21], "(2,4):(1@0@0,8@1@0)"):
        assert parse(layout.to_cpp(line)) == parse(line)
    for write in (layout.to_cpp, layout.to_dsl):
        assert parse(write((TILE, None, (2, 4)))) == (TILE, None, (2, 4))
        assert parse(write(layout.Tensor(np.zeros((4, 8))))) == TILE
    assert parse(layout.to_dsl(PRINTED[21])) == parse(PRINTED[21])
    assert np.array_equal(parse(layout.to_dsl(SW128)).offsets(), SW128.offsets())


@pytest.mark.parametrize("rounds", [4000, pytest.param(300_000, marks=pytest.mark.long)])
def test_mangled_text_gives_a_value_or_a_layout_error(rounds):
    random = Random(rounds)
    seeds = [*PRINTED, *SPELLINGS, *(f"{r['op']}({', '.join(r['args'])})" for r in records("cute/algebra")[::9])]
    seeds += ["local_tile((8,8):(8,1), (4,4), (1,_))", "local_partition((8,8):(8,1), (2,4):(4,1), 3)"]
    pieces = sorted({piece for seed in seeds for piece in re.findall(r"\w+|.", seed)} | set(layout.OPERATIONS))
    pieces += ["None", "f16", "smem", "E<0>", "1@0", "Sw<3,3,3>", "(2,2):(1,1)", "<2,_>", "ptr<f16>", "LayoutRight"]
    read = 0
    for _ in range(rounds):
        parts = re.findall(r"\([\d,]*\):\([\d,]*\)|\w+|.", random.choice(seeds), re.DOTALL)
        for _ in range(random.randint(1, 2)):
            where = random.randrange(len(parts) + 1)
            parts[where : where + random.randint(0, 1)] = random.sample(pieces, random.randint(0, 1))
        text = "".join(parts)
        try:
            value = parse(text)
        except ParseError as error:
            assert 0 <= error.position <= len(text), text
        else:
            read += 1
            assert parse(str(value)) == value, text
    assert read > rounds // 10
