"""`predict` as its users call it."""

import json

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import kernels, profiling, recordings
from workbench.profiling.model.predicting import predicting
from workbench.profiling.model.trace import sampling

SCALE = """__global__ void scale(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        x[i] = 2 * x[i];
}"""


def scale(x, arch=None):
    wb.Kernel(SCALE, "scale", arch)(-(-x.size // 256), 256, (x, x.size))


def launched(source, grid, block, *args, **options):
    kernel = wb.Kernel(source, "k")
    return profiling.predict(lambda: kernel(grid, block, args, **options))


@pytest.fixture(scope="module")
def gemm():
    a, out = np.zeros((4096, 4096), ml_dtypes.bfloat16), np.ones((4096, 4096), ml_dtypes.bfloat16)
    config = kernels.GemmConfig(form="wgmma", tile=(128, 256, 64), stages=4, store="tma")
    return profiling.predict(lambda: kernels.gemm(a, a.T, out=out, config=config), flops=2 * 4096**3), out


def test_a_large_gemm_is_limited_by_its_tensor_cores_and_its_result_is_untouched(gemm):
    p, out = gemm
    assert p.limit == "tensor cores" and 600 < p.tflops < 990
    assert (out.view(np.uint16) == 0x3F80).all()


def test_stalls_and_lines_share_out_the_same_cycles(gemm):
    p, cycles = gemm[0], gemm[0].launches[0].cycles
    assert p.stalls.rows["value"].sum() == pytest.approx(cycles) == p.lines().total("cycles")
    assert p.stalls.total("wgmma") == pytest.approx(p.lines().total("wgmma")) and p.lines().sources


def test_in_the_timeline_a_wait_for_a_stage_ends_after_that_stage_has_landed(gemm):
    events = gemm[0].timeline.events.assign(end=lambda e: e.start + e.duration)
    first_block = events[events.end <= events[events.kind == "block"].end.min()]
    landed = first_block[first_block.name == "load"].groupby(["barrier", "phase"]).end.max()
    waits = first_block[first_block.name == "mbarrier"].join(landed.rename("landed"), ["barrier", "phase"], "inner")
    assert len(waits) >= 8 and (waits.end >= waits.landed).all()
    assert gemm[0].timeline.unit == "cycles" and len(landed) == 4096 // 64


def test_everything_says_that_it_is_predicted_and_with_what_error(gemm):
    p, error = gemm[0], recordings.read("prediction_errors")
    for text in repr(p), p._repr_html_(), p.stalls.where, p.lines().where, p.timeline.where:
        assert "not measured" in text and f"median error was {error['median']:.0%}" in text


def test_the_line_that_waits_for_memory_gets_the_cycles():
    p = profiling.predict(scale, np.zeros(1 << 24, np.float32))
    assert p.lines().wide()["cycles"].idxmax() == ("kernel.cu", 4) and not p.notes
    assert p.launches[0].dram_bytes == pytest.approx(2 << 26, rel=0.01)  # in place: read, and written back


def test_a_persistent_kernel_gets_the_grid_that_it_has_on_an_h100():
    config, a = (
        kernels.GemmConfig(form="wgmma", tile=(64, 64, 64), stages=2, persistent=True),
        np.zeros((2048, 64), "f2"),
    )
    (launch,) = profiling.predict(lambda: kernels.gemm(a, a.T, config=config)).launches
    assert launch.waves > 0.6 and "holds 1 block" not in launch.occupancy


def test_every_launch_counts():
    x = np.zeros(1 << 20, np.float32)
    once, twice = profiling.predict(scale, x), profiling.predict(lambda: (scale(x), scale(x)))
    assert twice.seconds == 2 * once.seconds and set(twice.stalls.rows["run"]) == {0, 1}


def test_a_launch_can_be_predicted_and_run():
    x = np.ones(1000, np.float32)
    with predicting(run=True) as launches:
        scale(x)
    assert (x == 2).all() and launches[0].limit == "launch"


def test_control_flow_that_depends_on_data_follows_the_data_and_says_so():
    source = """__global__ void k(const int* counts, float* x) {
        int i = blockIdx.x * 128 + threadIdx.x, count = counts[i];
        float v = x[i];
        for (int j = 0; j < count; ++j) v = v * v + 1;
        x[i] = v;
    }"""
    x = np.zeros(1 << 19, np.float32)
    few, many = (launched(source, 4096, 128, np.full(x.size, count, np.int32), x) for count in (0, 2000))
    assert many.seconds > 5 * few.seconds
    assert many.notes == [
        "Control flow depends on data (line 2), so this holds for the values that the arrays have now."
    ]


def test_a_launch_gets_the_counts_that_an_earlier_one_computes_and_they_are_taken_back():
    source = """__global__ void plan(int* counts) { counts[blockIdx.x] = 2000; }
    __global__ void work(const int* counts, float* x) {
        float v = x[threadIdx.x];
        for (int j = counts[blockIdx.x]; j > 0; --j) v = v * v + 1;
        x[blockIdx.x * 128 + threadIdx.x] = v;
    }"""
    plan, work = wb.Kernel(source, "plan"), wb.Kernel(source, "work")
    counts, x = np.zeros(4096, np.int32), np.zeros(1 << 19, np.float32)
    both = profiling.predict(lambda: (plan(4096, 1, (counts,)), work(4096, 128, (counts, x))))
    assert not counts.any()
    assert both.launches[1].seconds == profiling.predict(lambda: work(4096, 128, (counts + 2000, x))).seconds


def test_blocks_that_take_work_from_a_queue_take_only_their_share():
    source = """__global__ void k(float4* x, int* head, int tiles) {
        __shared__ int tile;
        for (;;) {
            __syncthreads();
            if (threadIdx.x == 0) tile = atomicAdd(head, 1);
            __syncthreads();
            if (tile >= tiles) return;
            for (int i = 0; i < 8; ++i) x[tile * 2048 + i * 256 + threadIdx.x] = {};
        }
    }"""
    head = np.zeros(1, np.int32)
    p = launched(source, 1056, 256, np.zeros(1 << 26, np.float32), head, 8192)
    assert p.seconds == pytest.approx((1 << 28) / 3.1e12, rel=0.2) and head[0] == 0


@pytest.mark.parametrize(
    "body, note",
    [
        ("if (blockIdx.x) while (!((volatile int*)x)[blockIdx.x - 1]); x[blockIdx.x] = 1;", "waits for other threads"),
        ('printf("%d", x[0]);', "printf (line 1)"),
    ],
)
def test_what_is_not_modelled_is_named(body, note, capsys):
    source = f"__global__ void k(int* x) {{ {body} }}"
    p = launched(source, 5000, 32, np.zeros(5000, np.int32))
    assert note in " ".join(p.notes) and note in repr(p) and not capsys.readouterr().out


def test_a_kernel_for_an_older_target_is_timed_as_an_h100_would_run_it():
    x = np.zeros(1 << 22, np.float32)
    assert profiling.predict(scale, x, "sm_80").seconds == pytest.approx(profiling.predict(scale, x).seconds, rel=0.05)


def test_without_an_assembler_the_code_is_estimated_and_the_prediction_says_so(monkeypatch):
    x, error = np.zeros(1 << 24, np.float32), recordings.read("prediction_errors")["estimated"]
    exact = profiling.predict(scale, x)
    monkeypatch.setattr(sampling.toolkit, "has_program", lambda name: False)
    p = profiling.predict(scale, x)
    assert p.seconds == pytest.approx(exact.seconds, rel=0.05) and p.lines().wide()["cycles"].idxmax()[1] == 4
    assert "register count are estimates" in p.where and f"within {error['ninth_decile']:.0%}" in p.where
    assert "registers a thread are an estimate" in repr(p) and "estimate" not in repr(exact)


def test_a_chip_without_a_calibration_gets_no_time(tmp_path):
    x, record = np.zeros(256, np.float32), recordings.read("h100")
    (tmp_path / "a100.json").write_text(json.dumps({**record, "card": {**record["card"], "target": "sm_80"}}))
    (tmp_path / "part.json").write_text(json.dumps({**record, "rates": {}}))
    (tmp_path / "text.json").write_text("no record")
    refusals = {"b200": "has not been calibrated", "a100.json": "Hopper's SM only", "part.json": "has no rate"}
    for chip, message in {**refusals, "text.json": "not a record"}.items():
        with pytest.raises(profiling.ProfileError, match=message):
            profiling.predict(scale, x, chip=tmp_path / chip)
    with pytest.raises(profiling.ProfileError, match=r"sm_120a\. No such chip has been calibrated"):
        profiling.predict(scale, x, "sm_120a")


def test_a_record_of_another_card_gives_that_cards_time(tmp_path):
    x, record = np.zeros(1 << 25, np.float32), recordings.read("h100")
    for name, entry in record["rates"].items():
        if name.startswith("dram.") and name.endswith(".chip"):
            entry["value"] /= 2
            entry["curve"] = [[flight, rate / 2, spread] for flight, rate, spread in entry["curve"]]
    (tmp_path / "slow.json").write_text(json.dumps(record))
    slow = profiling.predict(scale, x, chip=tmp_path / "slow.json")
    assert slow.seconds == pytest.approx((2 << 27) / record["rates"]["dram.copy.chip"]["value"], rel=0.2)
    assert "has not been measured" in slow.where


def test_refusals(monkeypatch):
    x = np.zeros(256, np.int32)
    with pytest.raises(profiling.ProfileError, match="launched no kernel"):
        profiling.predict(np.sum, x)
    with pytest.raises(TypeError, match="takes a function"):
        profiling.predict(x)
    with pytest.raises(wb.KernelFault, match="out-of-bounds"):
        launched("__global__ void k(int* x) { x[blockIdx.x] = 1; }", 4096, 1, x)
    monkeypatch.setattr(sampling, "MAX_STEPS", 2000)
    with pytest.raises(profiling.ProfileError, match="more than 2,000 steps"):
        launched("__global__ void k(int* x) { while (atomicAdd(x + threadIdx.x, 2) != 1); }", 1, 32, x)
    assert not x.any()
