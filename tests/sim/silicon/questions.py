"""Questions that PTX leaves open, put to an H100. `python -m tests.sim.silicon.questions [FOLDER]` records the answers.

Some of these kernels are wrong on purpose and end their CUDA context. So workers run them, and are started again.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import workbench as wb
from tests.sim.silicon import contractions
from tests.sim.silicon.case import seeded
from tests.sim.silicon.copies import PRELUDE, SHARED

FOLDER = Path(__file__).parents[2] / "data" / "h100"
ELEMENTS = {
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "s32": np.int32,
    "u64": np.uint64,
    "s64": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}


def launch(text, grid, block, args, **options):
    kernel = wb.Kernel(PRELUDE + 'extern "C" __global__ void probe' + text, "probe", arch="sm_90a")
    kernel(grid, block, args, **SHARED | options).wait()
    return kernel


def reduction(operation, element, place, tensor=True, tiny=False):
    """The bytes that a reducing TMA store leaves. `tiny` gives floats that are subnormal, or whose sum is."""
    rng, dtype = seeded(f"{operation}.{element}"), np.dtype(ELEMENTS[element])
    old, new = (rng.randint(-40, 40, 64 // dtype.itemsize).astype(dtype) for _ in "ab")
    if tiny:
        old, new = (x * np.float32(2.0**-130) for x in (old, new))
    values, out = np.zeros(4096, np.uint8), place(old)
    values[:64] = new.view(np.uint8)
    copy = f"tensor.1d.global.shared::cta.{operation}.bulk_group [%0, {{0}}], [%1];"
    plain = f"global.shared::cta.bulk_group.{operation}.{element} [%2], [%1], 64;"
    text = f"""(void* out, const unsigned* values, const __grid_constant__ Map map) {{
        start(values);
        if (threadIdx.x == 0) {{
            asm volatile("cp.reduce.async.bulk.{copy if tensor else plain}"
                :: "l"(&map), "r"(shared(tile)), "l"(out) : "memory");
            drain();
        }}
    }}"""
    launch(text, 1, 32, (out, place(values.view(np.uint32)), wb.TensorMap(out, old.shape)))
    return wb.to_host(out).tobytes().hex()


def parities(place):
    """Whether a wait with each parity operand passes, in phases 0 to 3."""
    text = """(int* out, const unsigned* parities) {
        unsigned barrier = start(nullptr);
        for (int i = 0; i < 32 && threadIdx.x == 0; ++i) {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2, 100; selp.u32 %0, 1, 0, p; }"
                : "=r"(out[i]) : "r"(barrier), "r"(parities[i % 8]) : "memory");
            if (i % 8 == 7) expect(barrier, 0);
        }
    }"""
    out = place(np.zeros(32, np.int32))
    launch(text, 1, 32, (out, place(np.array([0, 1, 2, 3, 6, 257, 2**32 - 2, 2**32 - 1], np.uint32))))
    return wb.to_host(out).reshape(4, 8).tolist()


def shifted_tile(swizzle, offset, place):
    """How many sums are wrong when TMA and wgmma both use a tile `offset` bytes past its pattern's boundary."""
    mode = (0, 128, 64, 32).index(swizzle)
    text = f"""(float* out, const __grid_constant__ Map map) {{
        unsigned barrier = start(nullptr), first = shared(tile) + 5120 + {offset};
        if (threadIdx.x == 0) {{
            expect(barrier, {64 * swizzle});
            asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[%1], [%0, {{0, 0}}], [%2];" :: "l"(&map), "r"(first), "r"(barrier) : "memory");
        }}
        finish((unsigned*)out + 512, barrier);
        float d[4] = {{}};
        for (int k = 0; k < {swizzle}; k += 32) {{
            auto descriptor = (first + k) % 262144 >> 4 | {swizzle // 2}ull << 32 | {mode}ull << 62;
            asm volatile("wgmma.fence.sync.aligned;"
                "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {{%0, %1, %2, %3}}, %4, %4, 1, 1, 1;"
                "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(descriptor) : "memory");
        }}
        int t = threadIdx.x;
        for (int i = 0; i < 4; ++i) out[(t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
    }}"""
    a, out = seeded("tile").randint(-8, 8, (64, swizzle // 4)).astype(np.float32), place(np.zeros(1536, np.float32))
    launch(text, 1, 128, (out, wb.TensorMap(place(a), a.shape, swizzle)), shared_mem=16384)
    return int((wb.to_host(out)[:512].reshape(64, 8) != a @ a[:8].T).sum())


def exit_with_store(ending, kilobytes, repeats, place, tensor=False, blocks=1056, launches=10):
    """Wrong words, and all words, when each block stores its tile and ends. The next block overwrites that memory."""
    words = kilobytes * 256
    copy = "tensor.2d.global.shared::cta.bulk_group [%2, {0, %3}], [%1];"
    plain = "global.shared::cta.bulk_group [%0], [%1], 8192;"
    text = f"""(unsigned* out, unsigned first, const __grid_constant__ Map map) {{
        auto fill = [](unsigned x) {{
            for (int i = threadIdx.x; i < {words // 4}; i += blockDim.x) ((uint4*)tile)[i] = {{x, x, x, x}};
        }};
        fill(first + blockIdx.x);
        fence();
        __syncthreads();
        for (int i = 0; i < {repeats * words} && threadIdx.x == 0; i += 2048) {{
            int at = blockIdx.x * {repeats * words} + i;
            asm volatile("cp.async.bulk.{copy if tensor else plain}"
                :: "l"(out + at), "r"(shared(tile + i % {words})), "l"(&map), "r"(at / 256) : "memory");
        }}
        {ENDINGS[ending]}
    }}"""
    out, wrong = place(np.zeros((blocks * repeats * kilobytes, 256), np.uint32)), 0
    for first in range(1, launches * blocks, blocks):
        launch(text, blocks, 256, (out, np.uint32(first), wb.TensorMap(out, (8, 256))), shared_mem=4 * words)
        expected = first + np.arange(blocks, dtype=np.uint32)[:, None]
        wrong += int(np.count_nonzero(wb.to_host(out).reshape(blocks, -1) != expected))
    return wrong, launches * blocks * repeats * words


COMMIT = 'asm volatile("cp.async.bulk.commit_group;" ::: "memory");'
ENDINGS = {
    "wait": COMMIT + 'asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");',
    "commit": COMMIT,
    "nothing": "",
    "overwrite": COMMIT + "__syncthreads(); fill(0);",  # shows that the stores do last long enough to be spoilt
}


def a_registers(loop, unroll, place, blocks=264, steps=64):
    """Wrong sums, all sums, and what ptxas said, for a loop of wgmmas whose A is in registers."""
    sums = ", ".join(f'"+f"(d[{i}])' for i in range(64))
    text = f"""(float* out, const float4* in, int steps) {{
        for (int i = threadIdx.x; i < 1024; i += blockDim.x) tile[i] = __float_as_uint(1);
        fence();
        __syncthreads();
        auto descriptor = shared(tile) % 262144 >> 4 | 8 << 16 | 16ull << 32;
        float d[64] = {{}};
        float4 a = in[0], next;
        #define FENCE asm volatile("wgmma.fence.sync.aligned;" : {sums} :: "memory");
        #define MMA asm volatile("wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 "\\
            "{{{", ".join(f"%{i}" for i in range(64))}}}, {{%64, %65, %66, %67}}, %68, 1, 1, 1;" : {sums}\\
            : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),\\
              "r"(__float_as_uint(a.w)), "l"(descriptor) : "memory");
        #define COMMIT asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        #define WAIT(n) asm volatile("wgmma.wait_group.sync.aligned " #n ";" ::: "memory");
        FENCE
        #pragma unroll {unroll}
        for (int k = 0; k < steps; ++k) {{ {LOOPS[loop]} }}
        asm volatile("wgmma.wait_group.sync.aligned 0;" : {sums} :: "memory");
        for (int i = 0; i < 64; ++i) out[(blockIdx.x * 64 + i) * blockDim.x + threadIdx.x] = d[i];
    }}"""
    a = np.arange(1, steps + 2, dtype=np.float32).repeat(4)
    out = place(np.zeros(blocks * 64 * 512, np.float32))
    kernel = launch(text, blocks, 512, (out, place(a), np.int32(steps)))
    expected = 16 * steps * (steps + 1) + steps * (loop == "sums touched with no fence")
    return int((wb.to_host(out) != expected).sum()), blocks * 64 * 512, sorted({note[:100] for note in kernel.notes})


FOUR = "MMA MMA MMA MMA COMMIT"
LOOPS = {
    "right": f"a = in[k]; FENCE {FOUR} WAIT(0)",
    "loaded before the wait": f"a = in[k]; FENCE {FOUR} WAIT(1)",
    "computed before the wait": f"a.x = a.y = a.z = a.w = k + 1; FENCE {FOUR} WAIT(1)",
    "copied before the wait": f"next = in[k + 1]; FENCE {FOUR} WAIT(1) a = next;",
    "loaded with no fence": f"a = in[k]; {FOUR} WAIT(0)",
    "loaded after the fence": f"FENCE a = in[k]; {FOUR} WAIT(0)",
    "sums touched with no fence": f"a = in[k]; for (float& x : d) x += 1; {FOUR} WAIT(0)",
}
QUESTIONS = {
    "parities": parities,
    "subnormals plain": partial(reduction, "add", "f32", tensor=False, tiny=True),
    "subnormals tensor": partial(reduction, "add", "f32", tiny=True),
    **{f"shifted {w} {at}": partial(shifted_tile, w, at) for w in (32, 64, 128) for at in (0, 128, 384, 512)},
    **{f"registers {loop}, unroll {n}": partial(a_registers, loop, n) for loop in LOOPS for n in (1, 4)},
    **{
        f"exit {ending} {kilobytes}x{repeats} {'tensor' if tensor else 'plain'}": partial(
            exit_with_store, ending, kilobytes, repeats, tensor=tensor, blocks=blocks, launches=3
        )
        for ending in ENDINGS
        for kilobytes, repeats, tensor, blocks in ((8, 16, False, 2112), (128, 4, True, 528), (200, 1, False, 1056))
    },
    **{
        f"reduce {operation} {element}": partial(reduction, operation, element)
        for operation in ("add", "max", "inc", "xor")
        for element in ELEMENTS
    },
}


def on_gpu(array):
    return wb.to_device(array, arch="sm_90a")


def answer(names):
    """Print each answer, and stop at the first error."""
    for name in names:
        try:
            print(json.dumps([name, QUESTIONS[name](on_gpu)]), flush=True)
        except Exception as error:
            print(json.dumps([name, {"error": str(error)[:120]}]), flush=True)
            return


def ask(names, log):
    while names:
        command = ["timeout", "40", sys.executable, "-m", __spec__.name, "--answer", *names]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.splitlines()
        print(*lines, sep="\n", file=log, flush=True)
        names = names[max(len(lines), 1) :]


def record(folder):
    names = list(QUESTIONS)
    with (folder / "answers.jsonl").open("w") as log, ThreadPoolExecutor(8) as pool:
        # Alone on the GPU, so that no other process comes between one block and the next
        ask([name for name in names if not name.startswith("reduce")], log)
        reductions = [name for name in names if name.startswith("reduce")]
        answered = pool.map(ask, [reductions[i::8] for i in range(8)], [log] * 8)
        record_contractions(folder)
        list(answered)


def record_contractions(folder):
    outputs = {}
    try:
        for case in contractions.cases():
            outputs[case.name] = case.run(case.kernel(), on_gpu)
    finally:
        np.savez_compressed(folder / "contractions.npz", **outputs)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--answer"]:
        answer(sys.argv[2:])
    else:
        record(Path(sys.argv[1]) if sys.argv[1:] else FOLDER)
