"""Launches: arguments, variables, calls, printf, limits and progress."""

import numpy as np
import pytest

import workbench as wb
from workbench import sim


def kernel(body, parameters="int* out", before="", **options):
    return wb.Kernel(f'{before}\nextern "C" __global__ void k({parameters}) {{\n{body}\n}}', "k", **options)


def test_indices_in_three_dimensions_with_clusters_and_ragged_warps():
    body = """
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int* mine = out + 3 * (((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
    mine[0] = block, mine[1] = __clusterRelativeBlockRank(), mine[2] = __popc(__activemask());
    """
    out = np.full((3, 4, 2, 70, 3), -1, np.int32)
    kernel(body)((2, 4, 3), (5, 7, 2), (out,), cluster=(2, 2, 1))
    z, y, x, thread = np.indices(out.shape[:-1])
    np.testing.assert_array_equal(out, np.stack([(z * 4 + y) * 2 + x, x + y % 2 * 2, np.where(thread < 64, 32, 6)], -1))


def test_a_struct_a_null_pointer_and_two_pointers_into_one_array():
    parameters = "int* out, const int* end, const int* none, const __grid_constant__ S s"
    body = "out[threadIdx.x] = (end - out) * s.scale + s.table[threadIdx.x] + !none;"
    out = np.zeros(8, np.int32)
    settings = np.array((2.5, [1, 2, 3, 4]), [("scale", "f8"), ("table", "i2", 4)])[()]
    kernel(body, parameters, "struct S { double scale; short table[4]; };")((1,), (4,), (out, out[6:], None, settings))
    assert out[:4].tolist() == [17, 18, 19, 20]


def test_device_variables_last_from_launch_to_launch_but_belong_to_one_kernel():
    def counter():
        return kernel(
            "*out = *pointer += steps[1];",
            before="__device__ int count = 10, *pointer = &count; __constant__ int steps[] = {1, 5};",
        )

    out, first, seen = np.zeros(1, np.int32), counter(), []
    for k in (first, first, counter()):
        k((1,), (1,), (out,))
        seen.append(int(out[0]))
    assert seen == [15, 20, 15]


def test_one_generic_pointer_into_three_memories():
    body = """
    __shared__ int shared[32];
    int own[2] = {7, 7}, t = threadIdx.x;
    bump(t % 3 == 0 ? shared + t : t % 3 == 1 ? own + t % 2 : out + 32 + t, t);
    out[t] = t % 3 == 0 ? shared[t] : t % 3 == 1 ? own[t % 2] : out[32 + t];
    """
    out = np.zeros(64, np.int32)
    kernel(body, before="__device__ __noinline__ void bump(int* p, int v) { *p = v + 1; }")((1,), (32,), (out,))
    assert out[:32].tolist() == list(range(1, 33))


def test_hints_and_pauses_change_nothing():
    body = r"""
    unsigned long long policy;
    asm volatile("prefetch.global.L2 [%0]; nanosleep.u32 20; pmevent 1; membar.gl;" :: "l"(out));
    asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::128B.b32 %0, [%1], %2;"
                 : "=r"(out[1]) : "l"(out), "l"(policy));
    """
    out = np.array([7, 0], np.int32)
    kernel(body)((1,), (1,), (out,))
    assert out.tolist() == [7, 7]


def test_byte_differences_and_pairs_of_floats():
    body = """
    out[0] = __vabsdiffu4(out[0], 0x01FF0580), out[1] = __vsads4(out[1], 0x01FF0580);
    float2 pair = __ffma2_rn({(float)out[2], 2}, {3, 5}, {1, (float)out[2]});
    float most; asm("max.f32 %0, %1, %2, %3;" : "=f"(most) : "f"(pair.y), "f"(0.f), "f"(pair.x));
    out[2] = most, out[3] = pair.y;
    """
    out = np.array([0x0301057F, 0x0301057F, 7, 0], np.int32)
    kernel(body, arch="sm_100")((1,), (1,), (out,))
    assert out.tolist() == [0x02FE0001, 2 + 2 + 0 + 255, 22, 17]


def test_recursion_and_its_limit():
    fibonacci = "__device__ __noinline__ int f(int n) { return n == 0 || n == 1 ? n : f(n - 1) + f(n - 2); }"
    k, out = kernel("out[threadIdx.x] = f(out[threadIdx.x]);", before=fibonacci), np.arange(12, dtype=np.int32)
    k((1,), (12,), (out,))
    assert out.tolist() == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    with pytest.raises(wb.KernelFault, match="nests calls more than 128 deep"):
        k((1,), (1,), (np.array([-1], np.int32),), stack=1 << 20)


def test_printf_and_assert(capsys):
    body = r"""
    printf("%d|%5.2f|%s|%llx|%c|%-3u|100%%\n", (int)threadIdx.x - 1, 1.5f * threadIdx.x, "text", 1ull << 40, 'z', 7);
    assert(out[0] < 1);
    """
    k, printed = kernel(body), "-1| 0.00|text|10000000000|z|7  |100%\n0| 1.50|text|10000000000|z|7  |100%\n"
    assert k((1,), (2,), (np.zeros(1, np.int32),)).report.printed == capsys.readouterr().out == printed
    with pytest.raises(wb.KernelFault, match=r"fails the assertion `out\[0\] < 1`") as caught:
        k((1,), (2,), (np.ones(1, np.int32),))
    assert (caught.value.kind, caught.value.line, capsys.readouterr().out) == ("trap", 5, printed)


@pytest.mark.parametrize(
    ("call", "printed"),
    [
        ('"[%*d] [%*d] [%s]", 4, 1, -3, 2, "after"', "[   1] [2  ] [after]"),
        ('"%.*f %ld", 2, 3.14159, -5l', "3.14 -5"),
        ('"%hd %hhx %#o %#x %08.3d", 70000, 0x1ff, 8, 0, 12', "4464 ff 010 0      012"),
        ('"%05f %A %.2a %p", 1.0 / out[0], 1.5, 1.7, (void*)16', "  inf 0X1.8P+0 0x1.b3p+0 0x10"),
        ('"%n %d", 3', "%n 3"),
    ],
)
def test_printf_formats_as_c_does(call, printed):
    assert kernel(f"printf({call});")(1, 1, (np.zeros(1, np.int32),)).report.printed == printed


def test_contended_atomics_hand_out_each_ticket_once():
    out = np.zeros(3 + 3000, np.int32)
    body = """int t = blockIdx.x * 100 + threadIdx.x;
    out[3 + t] = atomicAdd(out + t % 2, 1); atomicInc((unsigned*)out + 2, 6);"""
    kernel(body)((30,), (100,), (out,))
    assert out[:3].tolist() == [1500, 1500, 3000 % 7] and sorted(out[3::2]) == sorted(out[4::2]) == list(range(1500))


@pytest.mark.parametrize(
    ("arch", "launch", "phrase"),
    [
        ("sm_90", {"block": (33, 32)}, "at most 1,024 threads"),
        ("sm_90", {"grid": (1, 65536)}, "sides of a grid"),
        ("sm_90", {"shared_mem": (227 << 10) + 1}, "at most 232,448"),
        ("sm_80", {"shared_mem": 164 << 10}, "at most 166,912"),
        ("sm_120", {"shared_mem": 100 << 10}, "at most 101,376"),
        ("sm_80", {"grid": (2,), "cluster": (2,)}, "Clusters need sm_90"),
        ("sm_90", {"grid": (3,), "cluster": (2,)}, "not a whole number of clusters"),
        ("sm_90", {"grid": (8, 4), "cluster": (8, 4)}, "at most 16 blocks"),
    ],
)
def test_limits_of_the_target(arch, launch, phrase):
    text, arguments = kernel("*out = 1;", arch=arch).ptx, {"grid": (1,), "block": (1,), "args": [np.zeros(1, np.int32)]}
    sim.run(text, "k", **arguments, shared_mem=99 << 10)
    with pytest.raises(sim.KernelFault, match=phrase) as caught:
        sim.run(text, "k", **arguments | launch)
    assert caught.value.kind == "limit"


def test_progress_counts_blocks_up_to_the_total():
    seen, out = [], np.zeros(300, np.int32)
    kernel("out[blockIdx.x] = 1;")((300,), (256,), (out,), progress=lambda *pair: seen.append(pair))
    assert seen[-1] == (300, 300) and seen == sorted(seen) and out.all()
