"""Our headers for clang, against NVIDIA's under NVRTC and against wider arithmetic."""

import itertools
import math
import re

import ml_dtypes
import mpmath
import numpy as np
import pytest

import workbench as wb

COUNT = 512
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-40, -1e-45, 65504.0, 65520.0, 3e38, math.inf, -math.inf, math.nan]

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
#define BLOCK cg::this_thread_block()
#define TILE(lanes) cg::tiled_partition<lanes>(BLOCK)
template <class T> __device__ void put(unsigned long long* to, T value) { *to = 0; memcpy(to, &value, sizeof(T)); }
__device__ void put(unsigned long long* to, float value) { *to = value != value ? 1 : __float_as_uint(value); }
__device__ void put(unsigned long long* to, double value) { *to = value != value ? 1 : __double_as_longlong(value); }
__global__ void each(unsigned long long* out, const float* floats, const double* doubles, const int* ints, int* at) {
    int t = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
    float x = floats[t], y = floats[n + t], z = floats[2 * n + t];
    double d = doubles[t], e = doubles[n + t];
    int i = ints[t], j = ints[n + t], k = ints[2 * n + t];
    unsigned u = i, v = j, w = k;
    long long l = (long long)((unsigned long long)u << 32 | v), m = (long long)((unsigned long long)w << 32 | u);
    at += 4 * t;
    %s
}
"""


def words(text):
    """Split at white space, with each {a,b} replaced by each of its choices. A choice is a word of its own."""
    for word in text.split():
        parts = re.split(r"\{(.*?)\}", word)
        choices = [part.split(",") if number % 2 else [part] for number, part in enumerate(parts)]
        yield from map("".join, itertools.product(*choices))


EXACT = {
    "bits": """__{popc,clz,ffs,brev}(i) __{popc,clz,ffs,brev}ll(l) __{byte_perm,sad,usad}(i,j,k) __dp4a(i,j,k)
        __dp4a(u,v,w) __funnelshift_{l,r,lc,rc}(u,v,w%70) __{,u}mul{hi,24}(i,j) __{,u}mul64hi(l,m) abs({i,l,x,d})
        {min,max}({i,u},{j,v}) {min,max}(l,m) {min,max}({x,d},{y,e})
        __double2{hi,lo}int(d==d?d:0) __hiloint2double(i,j)""",
    "roundings": """__f{add,sub,mul,div}_r{n,z,u,d}(x,y) __d{add,sub,mul,div}_r{n,z,u,d}(d,e) __fmaf_r{n,z,u,d}(x,y,z)
        __f{rcp,sqrt}_r{n,z,u,d}(x) __float2{int,uint,ll,ull}_r{n,z,u,d}(x) __double2{int,uint,ll,float}_r{n,z,u,d}(d)
        __{int,uint}2float_r{n,z,u,d}(i) __{ll,ull}2{float,double}_r{n,z,u,d}(l)""",
    "fast": """__{expf,exp10f,logf,log2f,log10f,sinf,cosf,tanf,saturatef}(x) __{powf,fdividef}(x,y)
        rsqrtf(x) exp2f(x)""",
    "exact math": """{fabs,floor,ceil,trunc,round,rint,nearbyint,sqrt}{f,}({x,d}) {fmin,fmax,fmod,fdim}{f,}(x,y)
        copysignf(x,y==y?y:1) fmod(d,e) fmaf(x,y,z) ldexpf(x,i%300) ldexp(d,i%2200) frexpf(x,at) (frexpf(x,at),at[0])
        modff(x,(float*)at) {i,}logb{f,}(x) (bool)is{nan,inf,finite}(x) l{rint,round}f(x==x?x:0)""",
    "warps": """__shfl_sync(~0u,{x,l},u%40,{32,8}) __shfl_{up,down,xor}_sync(~0u,{i,d},3,{32,16}) __activemask()
        __{ballot,all,any}_sync(~0u,x>0) __match_any_sync(~0u,{i,l}%3) __reduce_{add,min,max}_sync(~0u,{i,u})
        __reduce_{and,or,xor}_sync(~0u,u) __syncthreads_count(x>0) __syncthreads_{and,or}(x>0)!=0""",
    "memory": """__ld{g,ca,cg,cs,cv}(floats+t) __ldg((const{}/**/signed/**/char*)ints+t)+0 __ldg(doubles+t)
        __ldg((const/**/float4*)floats+t/4).w (__st{wb,cg,cs,wt}(at,i),at[0])
        (at[0]=i,atomic{Add,Sub,Min,Max,And,Or,Xor,Exch}(at,j)+at[0]) (at[0]=i%2,atomicCAS(at,j%2,k)+at[0])
        (at[0]=u%9,atomic{Inc,Dec}((unsigned*)at,v%9),at[0]) (*(float*)at=x,atomicAdd((float*)at,y),*(float*)at)
        alignof({char,short,int,longlong,float,double}{1,2,3}) alignof({char,short,int,float}4)""",
    "groups": """TILE({32,8}).{thread_rank,meta_group_rank,meta_group_size}()+0u TILE({32,8}).shfl{,_up,_down,_xor}(d,3)
        TILE({32,4}).{ballot,any,all}(x>0) cg::reduce(TILE({32,8}),i,cg::{plus,less,greater}<int>())
        cg::reduce(TILE(32),x,cg::plus<float>()) BLOCK.{thread_rank,size}() BLOCK.{group_index,thread_index}().x
        cg::this_cluster().{block_rank,num_blocks}()""",
    "fp8": "__nv_fp8_e{4m3,5m2}(x==x?x:0).__x float(__nv_fp8_e{4m3,5m2}(x))",
}
HALVES = """float(T({x,d,i})) __NAME2float(__float2NAME{,_rn,_rz}(x)) float(__h{add,sub,mul,min,max}(T(x),T(y)))
    float(T(x){+,-,*}T(y)) float(__hfma(T(x),T(y),T(z))) float(__h{neg,abs}(T(x))) __h{lt,le,eq,ne,gt,ge}(T(x),T(y))
    T(x){<,<=,==,!=}T(y) __hisnan(T(x)) __NAME2int_r{n,z,u,d}(T(x)) float(h{floor,ceil,trunc,rint}(T(x)))
    __{low,high}2float(__h{add,sub,mul}2(__floats2NAME2_rn(x,y),__floats2NAME2_rn(z,x)))
    __NAME22float2(__lowhigh2highlow(__floats2NAME2_rn(x,y))).x"""
for name, kind in ("half", "half"), ("bfloat16", "__nv_bfloat16"):
    EXACT[name] = HALVES.replace("T(", f"{kind}(").replace("NAME", name)


def inputs():
    rng = np.random.default_rng(0)
    doubles = rng.standard_normal((3, COUNT)) * 10.0 ** rng.integers(-6, 7, (3, COUNT))
    pairs = np.transpose(list(itertools.product(SPECIAL, SPECIAL)))
    doubles[:2, : pairs.shape[1]] = pairs
    ints = rng.integers(-(2**31), 2**31, (3, COUNT)) >> rng.integers(0, 32, (3, COUNT))
    return doubles.astype(np.float32), doubles, ints.astype(np.int32), np.zeros((COUNT, 4), np.int32)


def evaluate(make, expressions, arch="sm_90", given=None):
    lines = (f"put(out + {row} * n + t, {expression});" for row, expression in enumerate(expressions))
    kernel, out = make(SOURCE % "\n".join(lines), "each", arch), np.zeros((len(expressions), COUNT), np.uint64)
    kernel(COUNT // 64, 64, (out, *(given or inputs())))
    return out, kernel


@pytest.mark.parametrize(("group", "arch"), [*((group, "sm_90") for group in EXACT), ("bfloat16", "sm_80")])
def test_each_built_in_gives_nvidias_bits_and_ptxas_takes_its_code(by_clang, group, arch):
    expressions = list(words(EXACT[group]))
    (theirs, _), (ours, kernel) = (evaluate(make, expressions, arch) for make in (wb.Kernel, by_clang))
    floats = inputs()[0]
    differing = {
        text: (floats[:2, (column := np.argmax(a != b))], hex(a[column]), hex(b[column]))
        for text, a, b in zip(expressions, ours, theirs, strict=True)
        if (a != b).any()
    }
    assert not differing
    assert kernel.assembled.cubin


WMMA = """
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(SUM* c, const IN* a, const IN* b) {
    fragment<matrix_a, 16, 16, DEPTH, ELEMENT, OF_A> left;
    fragment<matrix_b, 16, 16, DEPTH, ELEMENT, OF_B> right;
    fragment<accumulator, 16, 16, DEPTH, SUM> sums, ones;
    load_matrix_sync(left, a, 16), load_matrix_sync(right, b, 16), load_matrix_sync(sums, c, 16, mem_col_major);
    fill_fragment(ones, SUM(1));
    mma_sync(sums, left, right, sums);
    for (int i = 0; i < sums.num_elements; ++i) sums.x[i] += ones.x[i];
    store_matrix_sync(c + 256, sums, 16, mem_row_major);
}
"""


@pytest.mark.parametrize(
    ("types", "dtypes", "layouts"),
    [
        (("half", "half", "float"), ("f2", "f4"), ("row", "col")),
        (("half", "half", "half"), ("f2", "f2"), ("col", "row")),
        (("__nv_bfloat16", "__nv_bfloat16", "float"), (ml_dtypes.bfloat16, "f4"), ("row", "row")),
        (("float", "precision::tf32", "float"), ("f4", "f4"), ("col", "col")),
    ],
)
def test_wmma_multiplies(by_clang, types, dtypes, layouts):
    depth = 8 if types[0] == "float" else 16
    defines = dict(zip(("IN", "ELEMENT", "SUM"), types, strict=True))
    defines |= {"DEPTH": depth, "OF_A": f"{layouts[0]}_major", "OF_B": f"{layouts[1]}_major"}
    a, b, c = np.random.default_rng(2).integers(-3, 4, (3, 16, 16))
    sums, kernel = np.stack([c, c]).astype(dtypes[1]), by_clang(WMMA, "k", "sm_80", defines)
    kernel(1, 32, (sums, a.astype(dtypes[0]), b.astype(dtypes[0])))
    a, b = (x.T if layout == "col" else x for x, layout in zip((a, b), layouts, strict=True))
    assert (sums[1] == a[:, :depth] @ b[:depth] + c.T + 1).all() and kernel.assembled.cubin


WIDE, POSITIVE, UNIT, EXPONENT = (-100, 100), (1e-30, 1e30), (-1, 1), (-80, 80)
FUNCTIONS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf", "atan", "asinh"], EXPONENT),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "cbrt"], POSITIVE),
    **dict.fromkeys(["sin", "cos", "tan"], WIDE),
    **dict.fromkeys(["asin", "acos", "atanh"], UNIT),
    "exp10": (-30, 30),
    "erfc": (-8, 8),
    "normcdf": (-3, 8),
    "pow": (1e-3, 1e3),
    "atan2": WIDE,
}
EXACTLY = {"exp2": lambda x: 2**x, "exp10": lambda x: 10**x, "log2": lambda x: mpmath.log(x, 2)}
EXACTLY |= {"normcdf": mpmath.ncdf, "pow": mpmath.power}
BINARY = "pow", "atan2"


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 4), (np.float64, 64)])
def test_math_is_within_a_few_units_in_the_last_place(by_clang, dtype, most):
    rng, worst = np.random.default_rng(1), {}
    calls = (f"{name}(x[{row} * n + t]{', y[t]' * (name in BINARY)})" for row, name in enumerate(FUNCTIONS))
    body = "".join(f"x[{row} * n + t] = {call};" for row, call in enumerate(calls))
    source = f"template <class T> __global__ void f(T* x, T* y, int n) {{ int t = threadIdx.x; {body} }}"
    rows = [np.geomspace(*ends, 128) if ends[0] > 0 else rng.uniform(*ends, 128) for ends in FUNCTIONS.values()]
    x, y = np.array(rows, dtype), rng.uniform(-8, 8, 128).astype(dtype)
    x[[ends[0] < 0 for ends in FUNCTIONS.values()], :96] *= np.geomspace(1e-6, 1, 96, dtype=dtype)
    got = x.copy()
    by_clang(source, f"f<{'float' if dtype == np.float32 else 'double'}>")(1, 128, (got, y, 128))
    with mpmath.workprec(100):
        for name, given, results in zip(FUNCTIONS, x.tolist(), got.tolist(), strict=True):
            function = EXACTLY.get(name) or getattr(mpmath, name)
            exact = [function(*map(mpmath.mpf, each[: 1 + (name in BINARY)])) for each in zip(given, y.tolist())]  # noqa: B905
            errors = (abs(a - b) / float(np.spacing(abs(dtype(b)))) for a, b in zip(results, exact, strict=True))
            worst[name] = round(float(max(errors)), 1)
    assert max(worst.values()) <= most, worst


def test_math_agrees_with_nvidias_on_zeros_infinities_and_nans(by_clang):
    expressions = [f"{name}f(x{',y' * (name in BINARY)})" for name in FUNCTIONS]
    floats, *rest = inputs()
    pairs = np.transpose(
        list(itertools.product([0.0, -0.0, 1, -1, 2, -3, 0.5, math.inf, -math.inf, math.nan], repeat=2))
    )
    floats[:2] = np.resize(pairs.T, (COUNT, 2)).T
    results = (evaluate(make, expressions, given=(floats, *rest))[0] for make in (by_clang, wb.Kernel))
    ours, theirs = (bits.astype(np.int64) for bits in results)
    assert not [text for text, a, b in zip(expressions, ours, theirs, strict=True) if np.abs(a - b).max() > 8]
