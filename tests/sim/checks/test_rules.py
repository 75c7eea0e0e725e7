"""Rules of single instructions and of pipelines: each with a broken kernel, and a right one that runs on a GPU too."""

import json
import warnings

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import questions
from tests.sim.twins import INPUT, check, clean, launch
from workbench import sim

PRODUCT = """
    for (int i = t; i < 512; i += 128) tile[i] = 1;
    fence_proxy_async(), __syncthreads();
    float sums[4] = {}, a = in[1], other;
    auto from_registers = [&](float a) {
        PTX("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1;"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(__float_as_uint(a)), "l"(at(tile) % 262144 >> 4 | 8 << 16 | 16ull << 32));
    };
    #pragma unroll 1
    for (int k = 1; k < 4; ++k) {
        STEP
    }
    WGMMA_WAIT(0);
    out[t] = sums[0];
"""
MULTIPLY, WAIT = "from_registers(a); WGMMA_COMMIT;", "RIGHT(WGMMA_WAIT(0);) BROKEN(WGMMA_WAIT(1);)"

# Two stages, three steps of K and two tiles. `producer` and `consumer` are the counts that give stage and parity.
RING = """
    __shared__ u64 ring[4];
    if (t < 4) mbarrier_init(at(ring + t), t < 2 ? 1 : 96);
    __syncthreads();
    #pragma unroll UNROLL
    for (int step = 0; step < 6; ++step) {
        int k = step % 3, i = t ? (CONSUMER) : (PRODUCER), stage = i % 2;
        if (t == 0) {
            mbarrier_wait(at(ring + 2 + stage), ~i >> 1 & 1);  EMPTY
            mbarrier_arrive_expect(at(ring + stage), 512);
            bulk_load(tile + 128 * stage, in + 128 * step, 512, at(ring + stage));
        } else if (t >= 32) {
            mbarrier_wait(at(ring + stage), i >> 1 & 1);  FULL
            out[t] += tile[128 * stage + t];
            mbarrier_arrive(at(ring + 2 + stage));
        }
    }
"""
RESTARTS = "RIGHT(step) BROKEN(k)"
SIX_ROWS = np.where(np.arange(128) >= 32, INPUT[:768].reshape(6, 128).sum(axis=0), 0)
NEIGHBOUR = """
    u32 own = new_barrier(barriers, 1), done = 0;
    u64 state, theirs = (u64)__cluster_map_shared_rank(barriers, blockIdx.x ^ 1), mine = (u64)barriers;
    cluster_sync();
    if (t == 0) {
        USE
    }
    cluster_sync();
    out[t] = 1;
"""
PAIR = {"blocks": 2, "cluster": (2,)}


def product(step):
    return PRODUCT.replace("STEP", step)


def ring(producer, consumer, unroll=1):
    marks = ("// here", "") if consumer == "step" else ("", "// here")
    body = RING.replace("PRODUCER", producer).replace("CONSUMER", consumer).replace("UNROLL", str(unroll))
    return body.replace("EMPTY", marks[0]).replace("FULL", marks[1])


# The body, the kind of fault, a phrase of its message, the start of the right form's output, and launch options.
TWINS = {
    "A loaded before the wait": (
        product(f"a = in[k];  // here\nWGMMA_FENCE; {MULTIPLY}  // there\n{WAIT}"),
        *("accumulator", "register of A", [48] * 128),
    ),
    "A copied before the wait": (
        product(f"other = in[k + 1]; WGMMA_FENCE; {MULTIPLY} {WAIT} a = other;").replace(
            "++k) {",
            "++k) {  // here",  # compilers give the copy to the loop
        ),
        *("accumulator", "register of A", [48] * 128),
    ),
    "A loaded after the fence": (
        product(f"BROKEN(WGMMA_FENCE;) a = in[k];  // there\nRIGHT(WGMMA_FENCE;) {MULTIPLY} WGMMA_WAIT(0);  // here"),
        *("accumulator", "no wgmma.fence since", [48] * 128),
    ),
    "sums scaled with no second fence": (
        product(f"if (RIGHT(1) BROKEN(k == 1)) WGMMA_FENCE; {MULTIPLY} WGMMA_WAIT(0);  // here\nsums[0] *= 2;"),
        *("accumulator", "no wgmma.fence since", [112] * 128),
    ),
    "the parity restarts": (ring(RESTARTS, RESTARTS), "barrier", "parity 0", SIX_ROWS),
    "the parity restarts, unrolled": (ring(RESTARTS, RESTARTS, 6), "barrier", "parity 0", SIX_ROWS),
    "the parity restarts in a loop of test_wait": (
        """auto mbarrier_wait = [](u32 barrier, u32 parity) {
            for (u32 over = 0; !over;)
                PTX("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                    : "=r"(over) : "r"(barrier), "r"(parity));
        };"""
        + ring(RESTARTS, RESTARTS),
        *("barrier", "parity 0", SIX_ROWS),
    ),
    "the parity restarts with one role": (
        """
        u32 full = new_barrier(barriers, 1); new_barrier(barriers + 1, 1);
        for (int step = 0; step < 6; ++step) {
            int i = RIGHT(step) BROKEN(step % 3), barrier = full + i % 2 * 8;
            __syncthreads();
            if (t == 0) mbarrier_arrive_expect(barrier, 512), bulk_load(tile, in + 128 * step, 512, barrier);  // there
            mbarrier_wait(barrier, i / 2 % 2);  // here
            if (t >= 32) out[t] += tile[t];
        }""",
        *("race", "parity 0", SIX_ROWS),
    ),
    "a wait on another block's mbarrier": (
        NEIGHBOUR.replace(
            "USE",
            'PTX("{ .reg .pred p; mbarrier.try_wait.parity.b64 p, [%0], 1; }" '
            ':: "l"(RIGHT(mine) BROKEN(theirs)));  // here',
        ),
        *("barrier", "waits on an mbarrier of block", [1] * 128, PAIR),
    ),
    "a state from another block's mbarrier": (
        NEIGHBOUR.replace(
            "USE", 'PTX("mbarrier.arrive.b64 %0, [%1];" : "=l"(state) : "l"(RIGHT(mine) BROKEN(theirs)));  // here'
        ),
        *("barrier", "takes the state", [1] * 128, PAIR),
    ),
    "one mbarrier for every step, and nothing to hold its sender back": (
        """
        u32 full = new_barrier(barriers, 1);
        for (int i = 0; i < 6; ++i) {
            if (t == 0) mbarrier_arrive_expect(full, 512), bulk_load(tile + 128 * i, in + 128 * i, 512, full);
            mbarrier_wait(full, i % 2);  // here
            if (t >= 32) out[t] += tile[128 * i + t];
            RIGHT(__syncthreads();)
        }""",
        *("barrier", "nothing keeps phase 1 from ending first", SIX_ROWS),
    ),
    **{
        f"an mbarrier that {ending} too early": (
            f"""
            u32 full = new_barrier(barriers, 1);
            if (t == 0) mbarrier_arrive_expect(full, 512), bulk_load(tile, in, 512, full);
            mbarrier_wait(full, 0);  // there
            RIGHT(__syncthreads();)
            if (t == 0) PTX("mbarrier.{instruction};" :: "r"(full));  // here
            out[t] = tile[t];""",
            *("race", "may still be waiting on it", INPUT[:128]),
        )
        for ending, instruction in [("ends", "inval.shared.b64 [%0]"), ("starts again", "init.shared.b64 [%0], 1")]
    },
    "bytes expected by a thread that does not arrive": (
        """
        u32 full = new_barrier(barriers, 1);
        if (t == 32) mbarrier_expect(full, 512), bulk_load(tile, in, 512, full);  // here
        if (t == RIGHT(32) BROKEN(0)) mbarrier_arrive(full);
        mbarrier_wait(full, 0);
        out[t] = tile[t];""",
        *("barrier", "all its arrivals may come first", INPUT[:128]),
    ),
    "bar.arrive with nothing to hold it back": (
        """
        _Pragma("unroll 1") for (int i = 0; i < 2; ++i) {
            if (t < 64) tile[64 * i + t] = 1, named_barrier_arrive(1, 128);  // here
            else named_barrier_sync(1, 128), out[t - 64] += tile[64 * i + t - 64];
            RIGHT(if (t < 64) named_barrier_sync(2, 128); else named_barrier_arrive(2, 128);)
        }""",
        *("barrier", "arrives at barrier 1 again", [2] * 64),
    ),
    "a try_wait with no loop": (
        """
        u32 full = new_barrier(barriers, 1);
        if (t == 0) mbarrier_arrive_expect(full, 512), bulk_load(tile, in, 512, full);  // there
        PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], 0;" RIGHT("@!p bra AGAIN;") "}"
            :: "r"(full));
        out[t] = tile[t];  // here""",
        *("race", "it may give up, and its result is not used", INPUT[:128]),
    ),
    "a sum that does not start at zero": (
        """
        float sum[2] RIGHT(= {});
        _Pragma("unroll 1") for (int i = 0; i < (int)in[4]; ++i) sum[0] += in[i], sum[1] += in[t];  // here
        out[t] = sum[0] + sum[1];""",
        *("uninitialized", "a variable that nothing has set", 6 + 4 * INPUT[:128]),
    ),
    "a first wgmma that adds to sums that were never set": (
        product(f"WGMMA_FENCE; {MULTIPLY} WGMMA_WAIT(0);  // here").replace("[4] = {},", "[4] RIGHT(= {}),"),
        *("uninitialized", "a variable that nothing has set", [24] * 128),
    ),
    "noComplete completes": (
        """
        u32 barrier = new_barrier(barriers, RIGHT(129) BROKEN(128)); u64 state;
        PTX("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 1;" : "=l"(state) : "r"(barrier));  // here
        out[t] = 1;""",
        *("barrier", ".noComplete", [1] * 128),
    ),
    **{
        f"an uneven loop to {n}{' before a barrier' * bool(after)}": (
            f"""
            for (int i = RIGHT(0) BROKEN(t); i < {n}; i += 128) {{
                if (i RIGHT(+ t) < {n}) out[t] += 1;
                __syncthreads();  // here
            }}
            {after}""",
            *("divergence", "has left the loop", [2] * 64 + [1] * 64),
        )
        for n, after in [("192", ""), ("(int)in[192]", ""), ("(int)in[192]", "__syncthreads();  // there")]
    },
    **{
        f"an uneven loop to {n}, unrolled by four": (
            f"""
            int n = in[{n}];
            #pragma unroll 4
            for (int i = RIGHT(0) BROKEN(t); i < n; i += 128) {{
                if (i RIGHT(+ t) < n) out[t] += 1;
                __syncthreads();  // here
            }}""",
            *("divergence", "has left the loop", [n // 128 + 1] * 64 + [n // 128] * 64),
        )
        for n in (576, 960)
    },
    "an uneven loop with two barriers on one line": (
        """
        #pragma unroll 1
        for (int i = RIGHT(0) BROKEN(t); i < 192; i += 128) {
            tile[t] = i RIGHT(+ t) < 192; __syncthreads(); out[t] += tile[t ^ 1]; __syncthreads();  // here
        }""",
        *("divergence", "has left the loop", [2] * 64 + [1] * 64),
    ),
    "warps skip the barrier of an unrolled loop": (
        """
        for (int i = 0; i < 3; ++i)
            if (RIGHT(1) BROKEN(t < 64 || i < 1)) out[t] += 1, __syncthreads();  // here
        __syncthreads();  // there""",
        *("divergence", "has left the loop", [3] * 128),
    ),
    "a sum over lanes that have exited": (
        """
        BROKEN(if (t >= 20) return;)
        float sum = t < 20 ? in[t] : 0;
        for (int by = 16; by; by /= 2) sum += __shfl_down_sync(~0u, sum, by);  // here
        if (t == 0) out[0] = sum;  // there""",
        *("uninitialized", "has exited", [190]),
    ),
    "a sum over lanes outside the mask": (
        """
        if (t >= 16) return;
        float sum = in[t];
        for (int by = RIGHT(8) BROKEN(16); by; by /= 2) sum += __shfl_down_sync(0xffff, sum, by);  // here
        if (t == 0) out[0] = sum;  // there""",
        *("uninitialized", "outside the mask", [120]),
    ),
    "a shuffle from the other half's mask": (
        "out[t] = __shfl_sync(t & 16 ? 0xffff0000 : 0xffff, in[t], RIGHT(t & 16) BROKEN(0));  // here",
        *("uninitialized", "from lane 0", np.arange(128) // 16 * 16),
    ),
}

TILE = """
    u32 full = new_barrier(barriers, 1), start = at(tile) + SHIFT;
    if (t == 0) {
        mbarrier_arrive_expect(full, 2048);
        PTX("cp.async.bulk.tensor.2d.shared::cluster.global." TX "[%0], [%1, {0, 0}], [%2];"
            :: "r"(start), "l"(&map), "r"(full));
    }
    mbarrier_wait(full, 0);
"""
READ = "out[t] = *shared_pointer<float>(RIGHT(swizzle<128>(start + 4 * t)) BROKEN(start + swizzle<128>(4 * t)));"
DESCRIBED = """
    float sums[4] = {};
    u64 descriptor = start % 262144 >> 4 | 1ull << 16 | (u64)(RIGHT(1) BROKEN(MODE)) << 62;
    WGMMA_FENCE;
    PTX("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0, %1, %2, %3}, %4, %4, 1, 1, 1;"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "l"(descriptor));
    WGMMA_COMMIT; WGMMA_WAIT(0);
    out[t] = sums[0];
"""
WRITE = """
    u32 start = at(tile) + 256;
    for (int i = 4 * t; i < 1024; i += 512)
        *shared_pointer<float>(RIGHT(swizzle<128>(start + i)) BROKEN(start + swizzle<128>(i))) = in[i / 4];
    fence_proxy_async(), __syncthreads();
"""
# The body, a phrase of the broken form's warning, and the start of the right form's output.
SUSPECT = {
    "offsets swizzled in a shifted tile": (TILE.replace("SHIFT", "384") + READ, "middle of the pattern", INPUT[:128]),
    "the same when it is written": (WRITE + DESCRIBED.replace("MODE", "1"), "middle of the pattern", [140]),
    "a swizzled tile read with no XOR": (
        TILE.replace("SHIFT", "0") + "out[t] = 1 + *shared_pointer<float>(RIGHT(swizzle<128>)(start + 4 * t));",
        "has no XOR in its address",
        INPUT[1:129],
    ),
    "a tile for a swizzled descriptor stored with no XOR": (
        """
        u32 start = at(tile);
        for (int i = t; i < 256; i += 128)
            *shared_pointer<float>(RIGHT(swizzle<128>)(start + 4 * i)) = in[i / 32 * 64 + i % 32];
        fence_proxy_async(), __syncthreads();"""
        + DESCRIBED.replace("MODE", "1").replace("sums[0];", "sums[1];"),
        "stores the tile with no XOR",
        [1932],
    ),
    "a descriptor with no swizzle": (
        TILE.replace("SHIFT", "128") + DESCRIBED.replace("MODE", "0"),
        "descriptor has no swizzle, but the tensor map .* has the 128-byte swizzle",
        [140],
    ),
    "a descriptor with a narrower one": (
        TILE.replace("SHIFT", "0") + DESCRIBED.replace("MODE", "2"),
        "descriptor has the 64-byte swizzle, but the tensor map .* has the 128-byte swizzle",
        [140],
    ),
}

# The body, and the start of its output.
RIGHT = {
    "a block ends while its TMA store reads": (
        "tile[t] = in[t], fence_proxy_async(), __syncthreads(); if (t == 0) bulk_store(out, tile, 512);",
        INPUT[:128],
    ),
    **{  # ptxas moves the fence below it, or adds one
        f"arithmetic on {name} after the fence": (
            product(f'WGMMA_FENCE; PTX("{instruction};" : "+f"({register}) :); {MULTIPLY} WGMMA_WAIT(0);'),
            [result] * 128,
        )
        for name, instruction, register, result in [
            ("A", "div.rn.f32 %0, %0, 0.5", "a", 112),
            ("the sums", "fma.rn.f32 %0, %0, 2., 1.", "sums[0]", 63),
        ]
    },
    "a variable is set and used under one condition": (
        "float x; if (t < 9) x = in[t]; __syncthreads(); x = __shfl_xor_sync(~0u, x, 1); if (t < 8) out[t] = x;",
        np.arange(8) ^ 1,
    ),
    "the next phase is armed early, and its copy is held back": (
        """
        u32 full = new_barrier(barriers, 1);
        if (t == 0) mbarrier_arrive_expect(full, 512);
        for (int i = 0; i < 6; ++i) {
            __syncthreads();
            if (t == 64) bulk_load(tile, in + 128 * i, 512, full);
            mbarrier_wait(full, i % 2);
            if (t == 0 && i < 5) mbarrier_arrive_expect(full, 512);
            if (t >= 32) out[t] += tile[t];
        }""",
        SIX_ROWS,
    ),
    "a warp that has no work follows the phases": (
        ring("step", "step").replace(
            "if (t >= 32) {", "if (t >= 128) mbarrier_wait(at(ring + stage), i >> 1 & 1);else if (t >= 32) {"
        ),
        *(SIX_ROWS, {"threads": 160}),
    ),
    "a swizzle whose XOR the compiler folds for the first chunk": (
        """
        u32 start = at(tile);
        for (int chunk = 0; chunk < 8 && t < 32; ++chunk)
            *shared_pointer<float>(start + swizzle<128>(t / 4 * 128 + 16 * chunk + t % 4 * 4)) = in[t] + chunk;
        fence_proxy_async(), __syncthreads();"""
        + DESCRIBED.replace("MODE", "1"),
        [44],
    ),
    "a second producer is held back only by its own copy": (
        """
        u32 full = new_barrier(barriers, 1), empty = new_barrier(barriers + 1, 64);
        for (int i = 0; i < 6; ++i)
            if (t == 0 || t == 32) {
                mbarrier_wait(empty, ~i & 1);
                if (t == 0) mbarrier_arrive_expect(full, 512);
                bulk_load(tile + 2 * t, in + 128 * i + 2 * t, 256, full);
            } else if (t >= 64) {
                mbarrier_wait(full, i & 1);
                out[t] += tile[t];
                mbarrier_arrive(empty);
            }""",
        SIX_ROWS * (np.arange(128) >= 64),
    ),
    "a count as the parity": (ring("step", "step").replace(">> 1 & 1", ">> 1"), SIX_ROWS),
    "each role waits twice, and arrives between": (
        """
        u32 full = new_barrier(barriers, 2), empty = new_barrier(barriers + 1, 192);
        for (int lap = 0; lap < 2; ++lap)
            for (int half = 0; half < 2; ++half)
                if (t == 0) {
                    mbarrier_wait(empty, ~lap & 1);
                    mbarrier_arrive_expect(full, 256), bulk_load(tile + 64 * half, in + 64 * half, 256, full);
                } else if (t >= 32) {
                    mbarrier_wait(full, lap);
                    out[t] += tile[t];
                    mbarrier_arrive(empty);
                }""",
        [0] * 32 + list(4 * INPUT[32:128]),
    ),
    "a thread asks about an old phase, and does not wait for it": (
        """
        u32 barrier = new_barrier(barriers, 2), over;
        for (int i = 0; i < 4 && t == 0; ++i) {
            PTX("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 1; selp.b32 %0, 1, 0, p; }"
                : "=r"(over) : "r"(barrier));
            out[i] = over, mbarrier_arrive(barrier);
        }""",
        [1, 1, 0, 0],
    ),
    "warps return between two barriers": (
        "tile[t] = in[t]; __syncthreads(); if (t >= 64) return; tile[t] += 1; __syncthreads(); out[t] = tile[t ^ 32];",
        1 + (np.arange(64) ^ 32),
    ),
    "a lane ignores what an absent lane gives": (
        "if (t >= 20) return; float next = __shfl_down_sync(0xfffff, in[t], 1); out[t] = t < 19 ? next : -1;",
        [*range(1, 20), -1],
    ),
}


def starts_with(out, expected):
    np.testing.assert_array_equal(out[: len(expected)], expected)


@pytest.mark.parametrize("name", TWINS)
def test_a_broken_twin_is_a_fault(name):
    body, kind, phrase, expected, *options = TWINS[name]
    starts_with(check(body, kind, phrase, **dict(*options))[0], expected)


@pytest.mark.parametrize("name", SUSPECT)
def test_swizzles_that_disagree_are_a_warning(name):
    body, phrase, expected = SUSPECT[name]
    starts_with(right := clean(body), expected)
    with pytest.warns(sim.KernelWarning, match=phrase):
        assert (launch(body, broken=True) != right).any()


@pytest.mark.parametrize("name", RIGHT)
def test_right_kernels_are_clean(name):
    body, expected, *options = RIGHT[name]
    starts_with(clean(body, **dict(*options)), expected)


ALL = RIGHT | {name: (x[0], x[2]) for name, x in SUSPECT.items()} | {name: (x[0], *x[3:]) for name, x in TWINS.items()}


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("name", ALL)
def test_right_kernels_on_a_gpu(name):
    body, expected, *options = ALL[name]
    starts_with(launch(body, place=questions.on_gpu, **dict(*options)), expected)


@pytest.mark.parametrize(("producer", "consumer"), [("RIGHT(step) BROKEN(step % 2)", "step"), ("step", RESTARTS)])
def test_only_one_role_has_a_stale_parity(producer, consumer):
    body = ring(producer, consumer).replace("stage = i % 2", "stage = step % 2")
    with pytest.raises(wb.KernelFault, match="That passes at once") as caught:
        launch(body, broken=True)
    assert "mbarrier_wait" in caught.value.listing and ("ring + 2" in caught.value.listing) == (consumer == "step")


ROLES = r"""__global__ void __launch_bounds__(384, 1) roles(int* out) {
    int t = threadIdx.x;
    if (t < WHO) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(FEW));
    else if (t >= 256) asm volatile("setmaxnreg.inc.sync.aligned.u32 200;");
    else if (t >= 128) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(MANY));
    out[t] = 1;
}"""


def roles(place=np.asarray, **changes):
    out = place(np.zeros(384, np.int32))
    wb.Kernel(ROLES, "roles", "sm_90a", {"WHO": 128, "FEW": 40, "MANY": 232} | changes)(1, 384, (out,)).wait()
    return wb.to_host(out)


@pytest.mark.parametrize("place", [np.asarray, pytest.param(questions.on_gpu, marks=pytest.mark.gpu("sm_90a"))])
def test_whole_warpgroups_may_move_registers(place):
    assert roles(place).all()


@pytest.mark.parametrize(
    ("changes", "kind", "line", "phrase"),
    [
        ({"WHO": 32}, "divergence", 3, "thread 32 of block 0, in the same warpgroup"),
        ({"WHO": 1}, "divergence", 3, "thread 1 of block 0, in the same warpgroup"),
        ({"FEW": 176}, "limit", 3, "has 168 registers, and runs setmaxnreg.dec to 176"),
        ({"MANY": 96}, "limit", 5, "has 168 registers, and runs setmaxnreg.inc to 96"),
    ],
)
def test_setmaxnreg_misused(changes, kind, line, phrase):
    with pytest.raises(wb.KernelFault, match=phrase) as caught:
        roles(**changes)
    assert (caught.value.kind, caught.value.line) == (kind, line)


ANSWERS = dict(map(json.loads, (questions.FOLDER / "answers.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("topic", ["parities", "subnormals", "shifted 128", "reduce"])
def test_the_simulator_answers_as_the_h100_did(topic):
    names = [name for name in questions.QUESTIONS if name.startswith(topic)]
    assert names
    for name in names:
        with warnings.catch_warnings():
            warnings.simplefilter("error", sim.KernelWarning)
            if isinstance(ANSWERS[name], dict):
                assert "illegal instruction" in ANSWERS[name]["error"]
                with pytest.raises(wb.KernelFault, match=r"^tensor-map .* reduces with"):
                    questions.QUESTIONS[name](np.array)
            else:
                assert questions.QUESTIONS[name](np.array) == ANSWERS[name], name


@pytest.mark.parametrize("loop", ["right", *(loop for loop in questions.LOOPS if "before the wait" in loop)])
def test_the_loops_that_the_h100_got_wrong_are_faults(loop):
    try:
        faulty = questions.a_registers(loop, 1, np.array, blocks=1, steps=2)[0]
    except wb.KernelFault as fault:
        faulty = "register of A" in fault.summary
    assert faulty == (ANSWERS[f"registers {loop}, unroll 1"][0] > 0) == (loop != "right")


def test_on_the_h100_only_a_blocks_own_stores_spoilt_its_tma_store():
    spoilt = {(name.split()[1], answer[0] > 0) for name, answer in ANSWERS.items() if name.startswith("exit")}
    assert spoilt == {("wait", False), ("commit", False), ("nothing", False), ("overwrite", True)}
