import numpy as np
import pytest

import workbench as wb
from workbench import sim
from workbench.kernels import ordering

ALL_REDUCE = (ordering.FOLDER / "all_reduce.cu").read_text()
DATA_FENCE, COUNTER_FENCE = "fence_proxy_alias();  // Every", "fence_proxy_alias();  // The counter"
MEET = "meet(every_counter, counters + gpu, gpus);"


@pytest.mark.parametrize("scope", ["gpu", "sys"])
def test_a_release_and_an_acquire_deliver_every_message(place, scope):
    seen, run = ordering.pass_messages(scope, simulate=not place.on_gpu)
    assert (seen == ordering.MESSAGE).all() and run.simulated != place.on_gpu


@pytest.mark.parametrize(
    ("scope", "ordered", "fence", "invalidates"),
    [("gpu", False, None, False), ("cta", True, "CTA", False), ("gpu", True, "GPU", True), ("sys", True, "SYS", True)],
)
def test_what_each_order_compiles_to(scope, ordered, fence, invalidates):
    sass = ordering.message_kernel(scope, ordered).sass
    assert (f"MEMBAR.ALL.{fence}" in sass if fence else "MEMBAR" not in sass) and ("CCTL.IVALL" in sass) == invalidates


def test_the_simulator_passes_only_the_forms_that_are_right():
    ordering.check_messages("gpu"), ordering.check_messages("sys")
    for form, phrase in [(("cta",), "scope"), (("cluster",), "scope"), (("gpu", False), "release is missing")]:
        with pytest.raises(wb.KernelFault, match=phrase):
            ordering.check_messages(*form)


def test_too_weak_an_order_reads_stale_values_on_an_h100():
    stale = ordering.stale_reads()["stale"]
    assert stale["relaxed"] > 0 and stale["cta"] > 0 and stale["gpu"] == stale["sys"] == 0


def test_mmio_keeps_every_access_and_works_on_ordinary_memory(place):
    bell, status, seen = place(*(np.array([x], np.uint32) for x in (0, 21, 0)))
    ordering.doorbell_kernel()(1, 1, (bell, status, seen))
    assert (place.host(bell)[0], place.host(seen)[0]) == (2, 42)
    sass = ordering.doorbell_kernel().sass
    assert sass.count("STG.E.MMIO") == sass.count("LDG.E.MMIO") == 2
    assert ordering.doorbell_kernel("weak").sass.count("LDG") == 1


@pytest.mark.parametrize("shape", [(1, 4), (2, 132), (8, 1000)])
@pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
def test_all_reduce(shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    out, _ = ordering.all_reduce(values)
    exact = values.astype(np.float64)
    assert (out == out[0]).all() and (np.abs(out - exact.sum(0)) <= len(values) * 2.0**-24 * np.abs(exact).sum(0)).all()


@pytest.mark.parametrize(("fence", "read"), [(DATA_FENCE, "= replicas["), (COUNTER_FENCE, MEET)])
def test_a_unicast_read_without_the_alias_fence(fence, read):
    broken = ALL_REDUCE.replace(fence, "//")
    with pytest.raises(wb.KernelFault, match=r"no fence\.proxy\.alias") as caught:
        ordering.all_reduce(np.ones((4, 512)), broken)
    assert caught.value.kind == "proxy-fence" and read in broken.splitlines()[caught.value.line - 1]


def test_the_reader_may_run_the_fence_instead():
    moved = ALL_REDUCE.replace(DATA_FENCE, "//").replace(MEET, MEET + " fence_proxy_alias();")
    assert (ordering.all_reduce(np.ones((4, 512)), moved)[0] == 4).all()


def multimem(text, replicas, pointer=None):
    source = f"""extern "C" __global__ void k(void* everywhere, unsigned* out) {{
        asm volatile("{text}" : "+r"(out[threadIdx.x]) : "l"((unsigned*)everywhere + threadIdx.x) : "memory");
    }}"""
    out = np.arange(1, 3, dtype=np.uint32)
    wb.Kernel(source, "k", "sm_90")(1, 2, (wb.Multicast(replicas) if pointer is None else pointer, out))
    return out


def test_reductions_over_replicas():
    replicas = np.array([[5, -1], [-7, 2], [3, 9]], np.int32)
    assert multimem("multimem.ld_reduce.global.min.s32 %0, [%1];", replicas).view(np.int32).tolist() == [-7, -1]
    multimem("multimem.red.global.add.u32 [%1], %0;", replicas)
    assert replicas.tolist() == [[6, 1], [-6, 4], [4, 11]]
    halves = np.array([[2048] * 4, [1] * 4, [1] * 4], np.float16)  # 2049 is no float16
    for precision, total in (("", 2048), (".acc::f32", 2050)):
        assert (
            multimem(f"multimem.ld_reduce.global.add{precision}.f16x2 %0, [%1];", halves).view(np.float16) == total
        ).all()


def test_each_kind_of_address_takes_only_its_own_instructions():
    replicas = np.zeros((2, 2), np.uint32)
    with pytest.raises(wb.KernelFault, match="only multimem may use"):
        multimem("ld.global.u32 %0, [%1];", replicas)
    with pytest.raises(wb.KernelFault, match="not a multicast one"):
        multimem("multimem.st.global.u32 [%1], %0;", replicas, pointer=replicas)
    with pytest.raises(wb.KernelFault, match="byte 4 of replicas that have 4 bytes"):
        multimem("multimem.st.global.u32 [%1], %0;", np.zeros((2, 1), np.uint32))
    for wrong in (np.zeros(4), replicas.T[:, ::-1], np.zeros((2, 3), np.uint8), [[1]]):
        with pytest.raises(sim.ArgumentError, match="Multicast"):
            wb.Multicast(wrong)
