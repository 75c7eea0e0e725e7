"""Kernels for TMA, cp.async and clusters. Their output is raw shared memory, or the array that they stored to."""

from itertools import product

import ml_dtypes
import numpy as np

import workbench as wb
from tests.sim.silicon.case import Case, floats, seeded, words

PRELUDE = r"""
struct alignas(64) Map { char bytes[128]; };
constexpr int WORDS = 1024;
extern __shared__ __align__(1024) unsigned tile[];
__device__ unsigned shared(const void* p) { return __cvta_generic_to_shared(p); }
__device__ void fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
__device__ void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ unsigned in_block(unsigned address, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}
__device__ unsigned start(const unsigned* values, int arrivals = 1) {
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tile[i] = values ? values[i] + blockIdx.x : 0;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;"
        :: "r"(shared(tile + WORDS)), "r"(arrivals));
    fence();
    cluster_sync();
    return shared(tile + WORDS);
}
__device__ void expect(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
__device__ void finish(unsigned* out, unsigned barrier) {
    for (unsigned done = 0, tries = 0; !done && tries < 100000; ++tries)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    for (int i = threadIdx.x; i < WORDS; i += blockDim.x) out[blockIdx.x * WORDS + i] = tile[i];
    cluster_sync();
}
__device__ void drain() { asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory"); }
"""
SHARED = {"shared_mem": 4096 + 8}
# The array's shape and type, the box, the swizzle, the box's corner, and where the tile starts in shared memory.
BOXES = [
    ((100,), "u4", (64,), 0, (48,), 0),
    ((20, 40), "u2", (8, 24), 0, (3, 8), 128),
    ((20, 40), "u2", (16, 16), 32, (9, 32), 0),
    ((20, 72), "u2", (16, 32), 64, (-3, -8), 512),
    ((20, 72), "u2", (16, 64), 128, (10, 16), 1024),
    ((20, 72), "u2", (11, 64), 128, (0, 0), 384),
    ((20, 72), "u2", (16, 32), 128, (1, 8), 0),
    ((20, 72), "u2", (16, 8), 64, (1, 8), 0),
    ((20, 72), "u2", (16, 24), 64, (1, 8), 0),
    ((20, 72), "u2", (8, 64), 128, (40, 0), 0),
    ((5, 6, 160), "u1", (3, 4, 128), 128, (3, 1, 48), 0),
    ((3, 4, 5, 12), "u4", (2, 3, 4, 8), 32, (-1, 2, 2, 8), 256),
    ((3, 2, 4, 5, 10), "u8", (2, 2, 3, 2, 8), 64, (2, 0, 2, 4, 4), 0),
]


def _random(name, shape, dtype):
    return words(seeded(name), shape).astype(dtype)


def _tensor_operand(corner):
    return f".{len(corner)}d", f"[%0, {{{', '.join(map(str, reversed(corner)))}}}]"


def tensor_load(number, shape, dtype, box, swizzle, corner, offset, width=None):
    name, (rank, operand) = f"tma-load-{number}", _tensor_operand(corner)
    source = f"""extern "C" __global__ void probe(unsigned* out, const __grid_constant__ Map map) {{
        unsigned barrier = start(nullptr);
        if (threadIdx.x == 0) {{
            expect(barrier, {np.prod(box) * np.dtype(dtype).itemsize});
            asm volatile("cp.async.bulk.tensor{rank}.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[%1], {operand}, [%2];" :: "l"(&map), "r"(shared(tile) + {offset}), "r"(barrier) : "memory");
        }}
        finish(out, barrier);
    }}"""

    def arguments(place):
        return place(np.zeros(1024, np.uint32)), wb.TensorMap(
            place(_random(name, shape, dtype))[..., :width], box, swizzle
        )

    return Case(name, PRELUDE + source, arguments, options=SHARED)


def tensor_store(number, shape, dtype, box, swizzle, corner, offset, width=None):
    name, (rank, operand) = f"tma-store-{number}", _tensor_operand([max(c, 0) for c in corner])
    source = f"""extern "C" __global__ void probe(void*, const __grid_constant__ Map map, const unsigned* values) {{
        start(values);
        if (threadIdx.x == 0)
            asm volatile("cp.async.bulk.tensor{rank}.global.shared::cta.bulk_group {operand}, [%1];"
                :: "l"(&map), "r"(shared(tile) + {offset}) : "memory");
        drain();
    }}"""

    def arguments(place):
        out = place(np.zeros(shape, dtype))
        return out, wb.TensorMap(out[..., :width], box, swizzle), place(_random(name, 1024, np.uint32))

    return Case(name, PRELUDE + source, arguments, options=SHARED)


def reducing_store(form, tensor=False):
    name, kind = f"tma-reduce-{form}{'-tensor' * tensor}", form.rpartition(".")[2]
    instruction = (
        f'"cp.reduce.async.bulk.tensor.1d.global.shared::cta.{form.partition(".")[0]}.bulk_group '
        f'[%0, {{0}}], [%1];" :: "l"(&map)'
        if tensor
        else f'"cp.reduce.async.bulk.global.shared::cta.bulk_group.{form} [%0], [%1], 1024;" :: "l"(out)'
    )
    source = f"""extern "C" __global__ void probe(void* out, const __grid_constant__ Map map, const unsigned* values) {{
        start(values);
        if (threadIdx.x == 0) asm volatile({instruction}, "r"(shared(tile)) : "memory");
        drain();
    }}"""

    def arguments(place):
        rng, size = seeded(name), int(kind[-2:]) // 8
        dtype = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "s32": np.int32}.get(
            kind, f"u{size}"
        )
        draw = (lambda n: floats(rng, kind, (n,), 0.4)) if "f" in kind else lambda n: words(rng, n).astype(f"u{size}")
        out = place(draw(1024 // size).view(dtype))
        return out, wb.TensorMap(out, (128,)), place(draw(4096 // size).view(np.uint32))

    return Case(name, PRELUDE + source, arguments, options=SHARED)


OTHERS = {
    "bulk-multicast": r"""
        unsigned barrier = start(nullptr);
        if (threadIdx.x == 0) {
            expect(barrier, 2 * 512);
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                "[%0], [%1], 512, [%2], %3;" :: "r"(shared(tile) + 512 * blockIdx.x), "l"(values + 132 * blockIdx.x),
                "r"(barrier), "h"((unsigned short)(5 << blockIdx.x % 2)) : "memory");
        }
        finish(out, barrier);""",
    "bulk-between-blocks": r"""
        unsigned barrier = start(values), next = (blockIdx.x + 1) % 4;
        if (threadIdx.x == 0) {
            expect(barrier, 1040);
            asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
                "[%0], [%1], 1040, [%2];"
                :: "r"(in_block(shared(tile) + 2064, next)), "r"(shared(tile) + 16), "r"(in_block(barrier, next))
                    : "memory");
        }
        finish(out, barrier);""",
    "st-async": r"""
        unsigned barrier = start(nullptr), next = (blockIdx.x + 1) % 4;
        if (threadIdx.x == 0) expect(barrier, 8 * blockDim.x);
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];"
            :: "r"(in_block(shared(tile + 4 * threadIdx.x), next)), "r"(values[threadIdx.x]), "r"(blockIdx.x),
            "r"(in_block(barrier, next)) : "memory");
        finish(out, barrier);""",
    "distributed-shared": r"""
        unsigned barrier = start(values, 4), value, rank;
        unsigned theirs = in_block(shared(tile + threadIdx.x), (blockIdx.x + threadIdx.x) % 4);
        asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(value) : "r"(theirs) : "memory");
        asm volatile("red.shared::cluster.add.u32 [%0+1024], %1;" :: "r"(theirs), "r"(value) : "memory");
        asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(rank) : "r"(theirs));
        tile[512 + threadIdx.x] = theirs;
        tile[640 + threadIdx.x] = barrier;
        tile[768 + threadIdx.x] = rank + 8 * __isShared(tile) + 16 * __isGlobal(tile) + 32 * __isGlobal(out);
        __syncthreads();
        if (threadIdx.x < 4)
            asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];"
                :: "r"(in_block(barrier, threadIdx.x)) : "memory");
        finish(out, barrier);""",
    "wide-accesses": r"""
        unsigned barrier = start(values), t = threadIdx.x;
        const unsigned* given = values + 4 * t;
        unsigned* own = out + WORDS * blockIdx.x + 4 * t;
        asm volatile("{ .reg .b128 q, r, s, u; .reg .pred p; setp.ne.u32 p, %3, 0;"
            "ld.global.b128 q, [%1]; ld.shared.b128 r, [%0+1024]; ld.global.nc.b128 s, [%1+2048];"
            "st.global.b128 [%2], q; @p mov.b128 q, r; atom.global.cas.b128 u, [%2], q, s; st.shared.b128 [%0], u;"
            "atom.exch.b128 u, [%2], r; atom.shared.exch.b128 u, [%0+2048], u; ld.relaxed.gpu.b128 r, [%2];"
            "atom.shared.cas.b128 u, [%0+1024], q, u; st.shared.b128 [%0+3072], r; }"
            :: "r"(shared(tile + 4 * t)), "l"(given), "l"(own), "r"(t % 3) : "memory");
        __syncthreads();
        if (t == 0) expect(barrier, 0);
        finish(out, barrier);""",
    "discard": r"""
        unsigned barrier = start(values);
        if (threadIdx.x == 0) {
            size_t line = (size_t)(out + WORDS * blockIdx.x + 32) / 128 * 128;
            asm volatile("discard.global.L2 [%0], 128;" :: "l"(line) : "memory");
            expect(barrier, 0);
        }
        __syncthreads();
        finish(out, barrier);""",
    "cp-async": r"""
        unsigned barrier = start(values, blockDim.x), t = threadIdx.x;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(shared(tile + 4 * t)), "l"(values + 8 * t), "r"(t % 17));
        asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
        asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 8, p; }"
            :: "r"(shared(tile + 512 + 2 * t)), "l"(values + 2 * t), "r"(t % 3));
        asm volatile("cp.async.wait_all;" ::: "memory");
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(shared(tile + 768 + t)), "l"(values + 3 * t));
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(barrier) : "memory");
        finish(out, barrier);""",
}


def other(name, body):
    source = f'extern "C" __global__ __cluster_dims__(4) void probe(unsigned* out, const unsigned* values) {{{body}\n}}'

    def arguments(place):
        return place(np.zeros((4, 1024), np.uint32)), place(
            _random(name, 1024, np.uint8).astype(np.uint32) * 0x01010101
        )

    return Case(name, PRELUDE + source, arguments, 64, 4, SHARED)


def remote_reductions(form):
    """Each block reduces into the next: twice from registers at one address, and then a run of its shared memory."""
    size, letter = (8, "l") if form.endswith("64") else (4, "r")
    value = f"((const unsigned{' long long' * (size == 8)}*)values)[threadIdx.x + blockIdx.x]"
    return other(
        f"remote-{form}",
        rf"""
        unsigned barrier = start(values), next = (blockIdx.x + 1) % 4, theirs = in_block(barrier, next);
        if (threadIdx.x == 0) expect(barrier, {size} * blockDim.x + 1040);
        unsigned place = {size} * ({"threadIdx.x" if form[:3] in ("inc", "dec") else "threadIdx.x / 2"});
        asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.{form} [%0], %1, [%2];"
            :: "r"(in_block(shared(tile) + place, next)), "{letter}"({value}), "r"(theirs) : "memory");
        if (threadIdx.x == 0)
            asm volatile("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.{form} "
                "[%0], [%1], 1040, [%2];"
                :: "r"(in_block(shared(tile) + 2576, next)), "r"(shared(tile) + 1024), "r"(theirs) : "memory");
        finish(out, barrier);""",
    )


def cases():
    yield from map(remote_reductions, ("add.u32", "add.u64", "min.s32", "max.u32", "inc.u32", "dec.u32", "xor.b32"))
    for make, (number, box) in product((tensor_load, tensor_store), enumerate(BOXES)):
        yield make(number, *box)
    forms = ("add.u32", "min.s32", "inc.u32", "xor.b64", "add.f32", "add.f64", "add.noftz.f16", "max.bf16")
    yield from map(reducing_store, forms)
    yield from (reducing_store(form, tensor=True) for form in ("add.f32", "add.bf16", "max.s32"))
    ragged = (20, 40), "u2", (8, 24), 0, (3, 24), 0
    yield from (tensor_load("ragged", *ragged, width=35), tensor_store("ragged", *ragged, width=35))
    yield from (other(name, body) for name, body in OTHERS.items())
