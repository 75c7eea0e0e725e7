"""Random CUDA programs: divergent loops, switches, nested and indirect calls, local arrays, shuffles, barriers."""

import numpy as np

from tests.sim.silicon.case import Case, floats, seeded, words

COUNT, THREADS, BLOCKS = 100, 96, 2
PRELUDE = """
typedef unsigned u32;
typedef unsigned long long u64;
struct Pair { u32 word; short half; double real; };
__constant__ u32 table[8] = {3, 0x80000000u, 77, 0xffffffffu, 12345, 9, 1u << 20, 0};
__device__ __noinline__ Pair turn(Pair p, u32* counter) { *counter += p.half;
    return {p.word * 5, (short)p.word, p.real + 1}; }
__device__ __noinline__ u32 twice(u32 x) { return 2 * x; }
__device__ __noinline__ u32 square(u32 x) { return x * x; }
__device__ __noinline__ u32 steps(u32 n, u32 seed) {
    for (; n > 0; --n) seed = seed & 4 ? twice(seed) + n : square(seed) ^ seed;
    return seed;
}
__device__ u32 (*const functions[2])(u32) = {twice, square};
__device__ u32 bits(float x) { return x != x ? 1 : __float_as_uint(x); }
__device__ u64 bits(double x) { return x != x ? 1 : __double_as_longlong(x); }
"""
# Templates for an expression of each type. U, L, F and D stand for further ones. None has undefined behaviour.
TEMPLATES = {
    "U": "(U + U); (U - U); (U * U); (U / (U | 1)); (U % (U | 1)); (U ^ U); (U & ~U); (U << (U & 31)); "
    "(U >> (U & 31)); (u32)((int)U >> (U & 31)); (u32)((int)U / (int)(U % 1000 + 1)); (U / 7); "
    "(u32)((int)U % 10); (u32)min((int)U, (int)U); __umulhi(U, U); __brev(U); (u32)__popc(U); (u32)__ffs(U); "
    "(u32)__clzll(L); __byte_perm(U, U, U); __vaddus4(U, U); __funnelshift_l(U, U, U); (u32)(signed char)U; "
    "(u32)(unsigned short)U; (u32)L; (u32)(L >> 32); bits(F); (u32)__float2int_rn(F); (F < F ? U : U); "
    "(L > L ? U : U); (u32)(D >= D); table[U & 7]; local[U & 7]; steps(U % 6, U); functions[U & 1](U); "
    "(u32)isnan(F); __vabsdiffs2(U, U)",
    "L": "(L + L); (L - L); (L * L); (L / (L | 1)); (L % 1000003); (L << (U & 63)); "
    "(u64)((long long)L >> (U & 63)); ((u64)U * U); (u64)(long long)(int)U; __umul64hi(L, L); bits(D); "
    "(u64)__double2ll_rz(D); (L ^ L); (u64)(((unsigned __int128)L * L + L) >> 40)",
    "F": "(F + F); (F - F); (F * F); (F / F); fmaf(F, F, F); sqrtf(F); fabsf(F); fminf(F, F); floorf(F); "
    "rintf(F); (float)U; (float)(int)U; (float)L; (float)D; __fmul_rz(F, F); __saturatef(F); roundf(F); "
    "(U & 1 ? F : F); -(F)",
    "D": "(D + D); (D * D); (D / D); fma(D, D, D); sqrt(D); fmax(D, D); trunc(D); (double)F; "
    "(double)(long long)L; __dadd_ru(D, D)",
}
ANYWHERE = [
    "u0 = U;", "u1 += U;", "u2 ^= U;", "l0 = L;", "l1 += L;", "f0 = F;", "f1 = F;", "d0 = D;", "local[U & 7] = U;",
    "{ Pair p = turn({U, (short)U, D}, &local[U & 7]); u1 ^= p.word + p.half; d0 = p.real; }",
    "atomicAdd(&totals[U & 3], U);",
]  # fmt: skip
NESTING = [
    "if (U & 4) { S } else { S }",
    "if (F > F) { S }",
    "for (u32 i = 0, n = U % 5; i < n; ++i) { S if ((U & 7) == i) break; if (U & 2) continue; S }",
    "switch (U % 6) { case 0: S break; case 1: S case 2: S break; case 4: S break; default: S }",
]
TOGETHER = [
    "{ u32 v = U, lane = U; u0 += __shfl_sync(~0u, v, lane & 31); }",
    "{ u32 v = U; u1 ^= __ballot_sync(~0u, v & 1); }",
    "{ u64 v = L; l0 += __shfl_xor_sync(~0u, v, 5, 16); }",
    "{ u32 v = U; u2 += __syncthreads_count(v & 2); }",
    "{ u32 v = U, i = U; exchange[threadIdx.x] = v; __syncthreads(); u2 += exchange[i % 96]; __syncthreads(); }",
    "{ u32 v = U; if (v & 1) { u0 += 3; u1 += __shfl_down_sync(~0u, u0, 1); "
    "} else u2 ^= __shfl_down_sync(~0u, v, 1); }",
]


def _expand(rng, template, depth):
    def replace(letter):
        if letter == "S":
            return _expand(rng, rng.choice(NESTING if depth > 2 and rng.rand() < 0.25 else ANYWHERE), depth - 1)
        if depth <= 0 or rng.rand() < 0.25:
            return {"U": f"u{rng.randint(3)}", "L": f"l{rng.randint(2)}", "F": f"f{rng.randint(2)}", "D": "d0"}[letter]
        return _expand(rng, rng.choice(TEMPLATES[letter].split("; ")), min(depth, 2) - 1)

    return "".join(replace(letter) if letter in "ULFDS" else letter for letter in template)


def program(number):
    name = f"program-{number}"
    rng = seeded(name)
    statements = [_expand(rng, rng.choice(forms), 3) for forms in (ANYWHERE, NESTING, TOGETHER, ANYWHERE) * 2]
    newline = "\n    "
    source = f"""extern "C" __global__ void probe(u32* out, const u64* integers,
    const float* reals, const double* doubles) {{
    __shared__ u32 exchange[{THREADS}], totals[4];
    u32 t = blockIdx.x * blockDim.x + threadIdx.x, local[8];
    u64 l0 = integers[3 * t], l1 = integers[3 * t + 1] >> t % 64;
    u32 u0 = integers[3 * t + 2], u1 = integers[3 * t + 2] >> 32 >> t % 32, u2 = t;
    float f0 = reals[2 * t], f1 = reals[2 * t + 1];
    double d0 = doubles[t];
    for (int i = 0; i < 8; ++i) local[i] = u0 * i;
    if (threadIdx.x < 4) totals[threadIdx.x] = 0;
    __syncthreads();
    {newline.join(statements)}
    __syncthreads();
    u64 hash = 0, parts[] = {{u0, u1, u2, l0, l1, bits(f0), bits(f1), bits(d0), totals[t % 4], local[t % 8]}};
    for (u64 part : parts) hash = (hash ^ part) * 1099511628211 + (hash >> 29);
    out[t] = hash ^ hash >> 32;
}}"""

    def arguments(place):
        rng, count = seeded(name), THREADS * BLOCKS
        data = [words(rng, 3 * count)]
        data += [floats(rng, f"f{8 * size}", (8 // size * count,), 0.2, 12).view(f"f{size}") for size in (4, 8)]
        return [place(array) for array in (np.zeros(count, np.uint32), *data)]

    return Case(name, PRELUDE + source, arguments, THREADS, BLOCKS)


def cases():
    return map(program, range(COUNT))
