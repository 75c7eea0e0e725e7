// The arithmetic that is an instruction or two: on bits, on integers, and on floats with a stated rounding.
#pragma once

// A function that is one PTX instruction. Each kind is an operand's constraint, such as "r" or "f".
#define __UNARY(name, opcode, to, to_kind, from, from_kind)                    \
    __BUILT_IN to name(from x) {                                               \
        to result;                                                             \
        asm(opcode " %0, %1;" : "=" to_kind(result) : from_kind(x));           \
        return result;                                                         \
    }
#define __BINARY(name, opcode, type, kind)                                     \
    __BUILT_IN type name(type x, type y) {                                     \
        asm(opcode " %0, %1, %2;" : "=" kind(x) : kind(x), kind(y));           \
        return x;                                                              \
    }
#define __TERNARY(name, opcode, type, kind)                                    \
    __BUILT_IN type name(type x, type y, type z) {                             \
        asm(opcode " %0, %1, %2, %3;" : "=" kind(x) : kind(x), kind(y), kind(z)); \
        return x;                                                              \
    }

#define __SAME_BITS(name, to, from) __BUILT_IN constexpr to name(from x) { return __builtin_bit_cast(to, x); }
__SAME_BITS(__float_as_int, int, float)
__SAME_BITS(__float_as_uint, unsigned, float)
__SAME_BITS(__int_as_float, float, int)
__SAME_BITS(__uint_as_float, float, unsigned)
__SAME_BITS(__double_as_longlong, long long, double)
__SAME_BITS(__longlong_as_double, double, long long)
__BUILT_IN int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__BUILT_IN int __double2loint(double x) { return __double_as_longlong(x); }
__BUILT_IN double __hiloint2double(int high, int low) { return __longlong_as_double((unsigned long)high << 32 | unsigned(low)); }

__BUILT_IN int __popc(unsigned x) { return __builtin_popcount(x); }
__BUILT_IN int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__BUILT_IN int __clz(int x) { return __builtin_clzg(unsigned(x), 32); }
__BUILT_IN int __clzll(long long x) { return __builtin_clzg((unsigned long long)x, 64); }
__BUILT_IN int __ffs(int x) { return __builtin_ffs(x); }
__BUILT_IN int __ffsll(long long x) { return __builtin_ffsll(x); }
__BUILT_IN unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__BUILT_IN unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
__BUILT_IN unsigned __byte_perm(unsigned x, unsigned y, unsigned bytes) { return __nvvm_prmt(x, y, bytes & 0x7777); }
__TERNARY(__funnelshift_l, "shf.l.wrap.b32", unsigned, "r")
__TERNARY(__funnelshift_r, "shf.r.wrap.b32", unsigned, "r")
__TERNARY(__funnelshift_lc, "shf.l.clamp.b32", unsigned, "r")
__TERNARY(__funnelshift_rc, "shf.r.clamp.b32", unsigned, "r")
__BINARY(__mulhi, "mul.hi.s32", int, "r")
__BINARY(__umulhi, "mul.hi.u32", unsigned, "r")
__BINARY(__mul64hi, "mul.hi.s64", long long, "l")
__BINARY(__umul64hi, "mul.hi.u64", unsigned long long, "l")
__BINARY(__mul24, "mul24.lo.s32", int, "r")
__BINARY(__umul24, "mul24.lo.u32", unsigned, "r")
__TERNARY(__sad, "sad.s32", int, "r")
__TERNARY(__usad, "sad.u32", unsigned, "r")
__TERNARY(__dp4a, "dp4a.s32.s32", int, "r")
__TERNARY(__dp4a, "dp4a.u32.u32", unsigned, "r")

// Of two types, the result has the one that C++ would give their sum. Floats pass over a NaN.
template <class Left, class Right> using __Common = decltype(+Left() + Right());
#define __EXTREME(name, better, Left, Right)                                                    \
    __BUILT_IN __Common<Left, Right> name(Left x, Right y) {                                    \
        return __builtin_elementwise_##better(__Common<Left, Right>(x), __Common<Left, Right>(y)); \
    }
#define __EXTREMES(least, most, One, Other)                                                     \
    __EXTREME(min, least, One, One) __EXTREME(min, least, One, Other)                           \
    __EXTREME(min, least, Other, One) __EXTREME(min, least, Other, Other)                       \
    __EXTREME(max, most, One, One) __EXTREME(max, most, One, Other)                             \
    __EXTREME(max, most, Other, One) __EXTREME(max, most, Other, Other)
__EXTREMES(min, max, int, unsigned)
__EXTREMES(min, max, long, unsigned long)
__EXTREMES(min, max, long long, unsigned long long)
__EXTREMES(minnum, maxnum, float, double)
__EXTREME(umin, min, unsigned, unsigned) __EXTREME(umax, max, unsigned, unsigned)
__EXTREME(llmin, min, long long, long long) __EXTREME(llmax, max, long long, long long)

#define __ABSOLUTE(name, type) __BUILT_IN type name(type x) { return __builtin_elementwise_abs(x); }
__ABSOLUTE(abs, int) __ABSOLUTE(abs, long) __ABSOLUTE(abs, long long) __ABSOLUTE(abs, float) __ABSOLUTE(abs, double)
__ABSOLUTE(labs, long) __ABSOLUTE(llabs, long long)

// CUDA's suffix for a rounding, and PTX's: to nearest, towards zero, up and down.
#define __ROUNDINGS(define) define(rn, "rn") define(rz, "rz") define(ru, "rp") define(rd, "rm")
#define __ROUNDED_ON(prefix, fma, type, ptx, kind, suffix, mode)                                \
    __BINARY(__##prefix##add_##suffix, "add." mode ptx, type, kind)                             \
    __BINARY(__##prefix##sub_##suffix, "sub." mode ptx, type, kind)                             \
    __BINARY(__##prefix##mul_##suffix, "mul." mode ptx, type, kind)                             \
    __BINARY(__##prefix##div_##suffix, "div." mode ptx, type, kind)                             \
    __TERNARY(__##fma##_##suffix, "fma." mode ptx, type, kind)                                  \
    __UNARY(__##prefix##rcp_##suffix, "rcp." mode ptx, type, kind, type, kind)                  \
    __UNARY(__##prefix##sqrt_##suffix, "sqrt." mode ptx, type, kind, type, kind)                \
    __CONVERSIONS(type, ptx, kind, suffix, mode, int, int, ".s32", "r")                         \
    __CONVERSIONS(type, ptx, kind, suffix, mode, uint, unsigned, ".u32", "r")                   \
    __CONVERSIONS(type, ptx, kind, suffix, mode, ll, long long, ".s64", "l")                    \
    __CONVERSIONS(type, ptx, kind, suffix, mode, ull, unsigned long long, ".u64", "l")
#define __CONVERSIONS(type, ptx, kind, suffix, mode, name, integer, integer_ptx, integer_kind)           \
    __UNARY(__##type##2##name##_##suffix, "cvt." mode "i" integer_ptx ptx, integer, integer_kind, type, kind) \
    __UNARY(__##name##2##type##_##suffix, "cvt." mode ptx integer_ptx, type, kind, integer, integer_kind)
#define __ROUNDED(suffix, mode)                                                                 \
    __ROUNDED_ON(f, fmaf, float, ".f32", "f", suffix, mode)                                     \
    __ROUNDED_ON(d, fma, double, ".f64", "d", suffix, mode)                                     \
    __UNARY(__double2float_##suffix, "cvt." mode ".f32.f64", float, "f", double, "d")
__ROUNDINGS(__ROUNDED)

// The special-function unit's approximations.
__UNARY(__saturatef, "cvt.sat.f32.f32", float, "f", float, "f")
__UNARY(__exp2f, "ex2.approx.f32", float, "f", float, "f")
__UNARY(__log2f, "lg2.approx.f32", float, "f", float, "f")
__UNARY(__sinf, "sin.approx.f32", float, "f", float, "f")
__UNARY(__cosf, "cos.approx.f32", float, "f", float, "f")
__UNARY(__tanhf, "tanh.approx.f32", float, "f", float, "f")
__UNARY(rsqrtf, "rsqrt.approx.f32", float, "f", float, "f")
__BUILT_IN float __frsqrt_rn(float x) { return 1 / __builtin_sqrt(x); }
__BINARY(__fdividef, "div.approx.f32", float, "f")
__BUILT_IN float __expf(float x) { return __exp2f(x * 1.44269504f); }
__BUILT_IN float __exp10f(float x) { return __exp2f(x * 3.32192809f); }
__BUILT_IN float __logf(float x) { return __log2f(x) * 0.693147181f; }
__BUILT_IN float __log10f(float x) { return __log2f(x) * 0.301029996f; }
__BUILT_IN float __powf(float x, float y) { return __exp2f(y * __log2f(x)); }
__BUILT_IN float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
__BUILT_IN void __sincosf(float x, float* sine, float* cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
