import re

import numpy as np
import pytest

import workbench as wb
from workbench import sim, viz
from workbench.viz.debug import requests

HELPER = "__device__ inline float load(const float* p, int i) {\n  return p[i];\n}\n"
SOURCE = """#include "load.cuh"
__global__ void k(float* y, const float* x, int stride) {  // <img src=x onerror=alert(1)>
  __shared__ float tile[4][32];
  int t = threadIdx.x;
  float v = load(x, stride * t);
  tile[t % 4][t / 4] = v;
  SYNC;
  y[t] = tile[t / 8][t % 8];
}"""


def build(sync="__syncthreads()"):
    return wb.Kernel(SOURCE, "k", "sm_90a", {"SYNC": sync}, headers={"load.cuh": HELPER})


def launch(kernel=None, stride=2, **options):
    return (kernel or build())(1, 32, (np.zeros(32, np.float32), np.arange(1024, dtype=np.float32), stride), **options)


def test_annotated_source_has_each_lines_cost_beside_its_ideal():
    view = viz.annotate(launch())
    rows = {int(re.search(r"(\d+)  +[^\d /]", row)[1]): " ".join(row.split()) for row in repr(view).split("\n")[1:]}
    assert " 8 / 4 5 float v" in rows[5] and " 4 / 1 6 tile" in rows[6] and " 4 / 1 4 / 4 8 y[t]" in rows[8]
    assert view.line == 5
    assert [grid.caption for grid in view.requests(5)] == ["This request touches 8 sectors, where 4 would do."]
    assert len(view.requests(8)) == 2 and view.requests(4) == []


def test_a_header_can_be_annotated_in_the_kernels_place():
    assert viz.annotate(launch(), file="load.cuh").line == 2
    with pytest.raises(ValueError, match=r"They come from: kernel\.cu, load\.cuh"):
        viz.annotate(launch(), file="other.cuh")


def test_ptx_without_its_source_can_still_be_shown():
    with_lines = build().ptx
    bare = re.sub(r"(?m)^\s*\.(loc|file)\s.*", "", with_lines)
    for text in (with_lines, bare):
        kernel = wb.Kernel.from_ptx(text, build().binary.entry)
        assert "8 / 4" in repr(viz.annotate(launch(kernel)))
        assert viz.assembly(kernel)._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_the_picture_of_sectors_shows_exactly_the_bytes_asked_for(width):
    rng = np.random.default_rng(width)
    addresses, active = rng.integers(0, 300, 32) * width, rng.random(32) < 0.7
    pattern = sim.Pattern("global", "ld", width, addresses, active, 9, 3, 0, 0, sim.Location("k.cu", 1), "ld.global")
    (panel,) = requests.request(pattern).panels
    offsets, unit = panel["byte offset"], min(width, 4)
    assert set(offsets.compressed() // 32) == set(addresses[active] // 32)
    wanted = {address + step for address in addresses[active] for step in range(0, width, unit)}
    assert set(offsets[(panel["bytes"] == 0).filled(False)]) == wanted
    lanes = panel["lane"].reshape(*panel.shape, -1)[..., 0]
    assert (addresses[lanes.compressed()] == offsets[~lanes.mask] // width * width).all()


def test_source_lines_are_linked_to_their_ptx_and_sass_through_helpers():
    view = viz.assembly(build())
    for language, load, store in (("PTX", "ld.global", "st.shared"), ("SASS", "LDG", "STS")):
        assert any(load in text for text in view.instructions(language, 5))
        assert any(load in text for text in view.instructions(language, 2, "load.cuh"))
        assert [line for line in range(10) if any(store in text for text in view.instructions(language, line))] == [6]


def test_a_stop_shows_registers_and_only_what_was_written_of_shared_memory():
    registers, tile = viz.stop(launch(stop=8)).panels
    names = registers.fields["value"].names
    loaded = [row for row, name in enumerate(registers.row_names) if name.startswith("5:")]
    assert [names[code] for code in registers["value"][loaded[0]]] == [str(2 * t) for t in range(32)]
    values = tile["tile"]
    assert values.shape == (4, 32) and values.mask[:, 8:].all()
    np.testing.assert_array_equal(values[:, :8], 2 * np.arange(32).reshape(8, 4).T)


def test_a_stop_takes_the_readers_choice_of_type_and_refuses_the_impossible():
    run = launch(stop=8)
    assert viz.stop(run, shared={"tile": (np.uint16, 100)}).panels[1].shape == (3, 100)
    with pytest.raises(ValueError, match="has not written %nope"):
        viz.stop(run, ["%nope"])
    with pytest.raises(ValueError, match="stop=LINE"):
        viz.stop(launch())


@pytest.fixture
def race():
    with pytest.raises(wb.KernelFault) as caught:
        launch(build(sync=""))
    return caught.value


def test_a_fault_marks_both_lines_of_a_race(race):
    text = re.sub(r"<[^>]*>", "", race._repr_html_())
    assert re.findall(r"(\d)  .*◀ thread \d+: (\S+)", text) == [("6", "st.shared.f32"), ("8", "ld.shared.f32")]
    assert race.cure in text and repr(viz.fault(race)) == str(race)


def test_an_uncaught_fault_shows_the_users_call_and_none_of_our_frames(race):
    text = re.sub(r"\x1b\[[\d;]+m", "", "\n".join(race._render_traceback_()))
    assert text.startswith("KernelFault: race at line 8") and "From Python: return (kernel or build())" in text
    assert "sim_launch" not in text


def test_source_text_stays_text():
    with pytest.raises(wb.KernelFault) as caught:
        wb.Kernel("__global__ void k(int* p) { p[9] = 1; }  // <img src=x>", "k")(1, 1, (np.zeros(1, np.int32),))
    annotated, assembly = viz.annotate(launch()), viz.assembly(build())
    pages = [viz.fault(caught.value).html, annotated._table(), assembly._table()]
    for page in (*pages, annotated._page("kernel.cu"), assembly._page("kernel.cu")):
        assert "&lt;img" in page and "<img" not in page


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        ("float", "float32"),
        ("__align__(16) unsigned int", "uint32"),
        ("volatile unsigned short", "uint16"),
        ("long long", "int64"),
        ("double", "float64"),
        ("short int", None),
        ("char", None),
    ],
)
def test_a_stop_shows_every_element_and_register_as_it_is(declared, dtype):
    source = f"""__global__ void other(int* x) {{ __shared__ int same[32]; same[*x] = 1; *x = same[1]; }}
    __global__ void k(const float* x, float* y) {{
        __shared__ {declared} held[3][11];
        __shared__ float same[32];
        int t = threadIdx.x;
        float v = x[t];
        held[t % 3][t / 3] = t + 1, same[t] = v;
        __syncthreads();
        y[t] = held[t / 11][t % 10] + same[31 - t];
    }}"""
    x = np.random.default_rng(len(declared)).normal(0, 1e6, 32).astype(np.float32)
    run = wb.Kernel(source, "k")(1, 32, (x, np.zeros(32, np.float32)), stop=9)
    registers, *shared = viz.stop(run).panels
    held, same = (next(panel for panel in shared if name in panel.title) for name in ("held", "same"))
    column = next(i for i, name in enumerate(registers.col_names) if name.startswith("6:"))
    assert [np.float32(registers.fields["value"].cell_text(lane, column)) for lane in range(32)] == x.tolist()
    assert same["same, as words"].ravel().tolist() == x.view(np.uint32).tolist()  # `other` declares it otherwise
    if dtype:
        assert held.title.endswith(f"({dtype})")
        assert held["held"].T.ravel().tolist() == [*range(1, 33), None]
    else:
        assert held.color == "held, as bytes" and held["address"].count() == run.report.snapshot.variables["held"][1]


def test_a_diagnosis_is_of_its_own_call():
    assert repr(viz.diagnose(launch, build(sync=""))).startswith("race at line 8")
    assert repr(viz.diagnose(launch)) == "✓ Clean. The simulator found no fault."
    assert repr(viz.diagnose(launch, build(sync=""), checks=False)).startswith("race")
    assert "stopped before its end" in repr(viz.diagnose(launch, stop=6))
    assert "CompileError" in repr(viz.diagnose(build, "nothing()"))
    skips = "__global__ void k() { __syncthreads(); if (threadIdx.x < 5) __syncthreads(); }"
    assert "the simulator warns" in repr(viz.diagnose(wb.Kernel(skips, "k"), 1, 64, ()))
    with pytest.raises(NameError):
        viz.diagnose(lambda: undefined)  # noqa: F821


def test_a_racing_kernel_still_shows_its_bank_conflicts_and_its_stop(race):
    card = viz.diagnose(launch, build(sync=""))
    for text in (card.html, " ".join(" ".join(race._render_traceback_()).split())):
        assert "line 6 takes 4 wavefronts where 1 would do" in text
    assert repr(viz.annotate(card)) == repr(viz.annotate(race)) and "4 / 1" in repr(viz.annotate(card))
    late = build(sync="v = tile[0][t]; y[t + 32] = v")
    stopped = viz.diagnose(late, 1, 32, (np.zeros(64, np.float32), np.ones(64, np.float32), 1), stop=8)
    assert stopped.fault.kind == "race" and "before line 8" in viz.stop(stopped).title


def test_a_card_unfolds_each_other_finding_with_its_source_and_cure():
    card = viz.diagnose(launch, build(sync="y[t] = tile[0][t ^ 1]; __syncthreads(); y[t + 99] = 0"))
    folded = re.findall(r"<details.*?</details>", card.html, re.DOTALL)
    assert len(folded) == len(card.fault.others) > 0
    for html, other in zip(folded, card.fault.others, strict=True):
        assert other.heading in html and "◀ thread" in html and "Usual cure" in html
    assert "out-of-bounds at line 7: Thread 0" in "".join(card.fault._render_traceback_())
    assert "allowed: race" in repr(viz.diagnose(launch, build(sync=""), allow=["race", "uninitialized"]))


def test_a_card_shows_the_line_inside_the_readers_own_helper():
    header = '__device__ inline void clear(int* p) {\n  asm volatile("st.u32 [%0], 0;" :: "l"(p));\n}\n'
    source = '#include "clear.cuh"\n__device__ void mine(int* p) {\n  clear(p + 4);  // in the helper\n}\n\n\n'
    source += "__global__ void k(int* p) { mine(p); }"
    kernel = wb.Kernel(source, "k", "sm_90a", headers={"clear.cuh": header})
    card = viz.diagnose(kernel, 1, 1, (np.zeros(4, np.int32),)).html
    assert "out-of-bounds" in card and "in the helper" in card and "st.u32 [%0]" not in card


def test_the_card_of_a_race_between_blocks_names_them_and_shows_the_line_that_lacks_its_fence():
    rows = np.arange(4 * 64).reshape(4, 64)
    with pytest.raises(wb.KernelFault) as caught:
        wb.kernels.ordering.protocols.column_sums(rows, "last_block", mistake="no acquire")
    card = viz.fault(caught.value).html
    named = re.findall(r"line (\d+)", caught.value.summary)
    assert named and all(f"{line:>4}  </span>" in card for line in named)
    assert len(set(re.findall(r"block (\d), thread", card))) == 2
