# after: layout.tcgen05_mma(m=128, n=64)
assert layout.TMEM_LANES * layout.TMEM_COLUMNS * 4 == 256 << 10
assert np.array_equal(layout.tcgen05_mma(128, 64).tmem("D").offsets(), np.arange(128)[:, None] << 16 | np.arange(64))


def accepts(instruction, arch):
    try:
        wb.Kernel(f'__global__ void f() {{ asm volatile("{instruction};"); }}', "f", arch)
    except wb.CompileError:
        return False
    return True


assert not accepts("wgmma.fence.sync.aligned", "sm_100a")
assert [accepts("tcgen05.wait::ld.sync.aligned", arch) for arch in ("sm_100a", "sm_120a")] == [True, False]

# after: run = small_product(
assert np.array_equal(c, exact)
fields = 1024, 16, 256, 32
assert layout.Tcgen05Descriptor(*fields).encode() == layout.Descriptor(*fields).encode() | 1 << 46

# after: def instruction(
assert _.error is None
bits = {name: layout.tcgen05_mma(128, 256, name).descriptor.encode() for name in ("bf16", "f16", "e4m3")}
assert bits["bf16"] == 0x08400490 and bits["f16"] == bits["e4m3"] == bits["bf16"] & ~(0o77 << 7)
assert [layout.tcgen05_mma(64, 8, name).shape_mnk[2] for name in ("f16", "tf32", "e2m1", "s8")] == [16, 8, 32, 32]
assert repr(viz.instruction_descriptor(0x08400490, kind="f16")) == repr(instruction())

# after: def load(
assert _.error is None and "just these cells" in load("16x256b")[1]
wgmma = layout.atom("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16", a_in_registers=False).coords("C")
assert np.array_equal(layout.atom("tcgen05.ld.sync.aligned.16x256b.x2.b32").coords("DST"), np.array(wgmma)[:, :32])

# after: def place(
assert _.error is None
half = layout.tcgen05_mma(64, 8, a_in_tmem=True)
lanes = half.tmem("D").offsets()[:, 0] >> 16
assert lanes.tolist() == [32 * quarter + i for quarter in range(4) for i in range(16)]
assert np.array_equal(half.tmem("A").offsets()[:, 0, 0] // 2 >> 16, lanes)

# after: impatient =
assert "columns 480 to 487" in repr(_)

# after: one_each =
import warnings

assert "still allocated" in repr(
    viz.diagnose(small_product.edited("tmem_free(accum, COLUMNS)", "{}"), 1, 128, (c, a_map, b_map))
)
with warnings.catch_warnings(record=True, action="always") as heard:
    small_product.edited("(done, 0);\n    tcgen05_fence_after();", "(done, 0);")(1, 128, (c, a_map, b_map))
assert ["after_thread_sync" in str(warning.message) for warning in heard] == [True] and np.array_equal(c, exact)
