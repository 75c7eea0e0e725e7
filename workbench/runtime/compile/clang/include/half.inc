// A 16-bit float and its pair. cuda_fp16.h and cuda_bf16.h each include this, with these set:
//   __ONE, __PAIR  the two types
//   __PTX          the type's name in an instruction
//   __NAME(before, after)  a function's name, with the type's word in the middle

// The same bits as an operand of inline PTX, and back.
#define __AS(type, x) __builtin_bit_cast(type, x)
#define __BITS(x) __builtin_bit_cast(unsigned short, x)
#define __WORD(x) __builtin_bit_cast(unsigned, x)

struct alignas(2) __ONE {
    __ONE() = default;
    __BUILT_IN __ONE(float x) { asm("cvt.rn." __PTX ".f32 %0, %1;" : "=h"(__x) : "f"(x)); }

    // Rounding a wider number to odd first makes the second rounding the only one that counts.
    template <class Number, bool = sizeof(char[__is_arithmetic(Number) ? 1 : -1])> __BUILT_IN __ONE(Number x) {
        double wide = x;
        float cut = __double2float_rz(wide);
        *this = __ONE(__int_as_float(__float_as_int(cut) | (cut != wide)));
    }
    __BUILT_IN operator float() const {
#if __IS_BFLOAT16
        return __int_as_float(__x << 16);
#else
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(__x));
        return wide;
#endif
    }

    unsigned short __x;
};

struct alignas(4) __PAIR {
    __ONE x, y;
    __PAIR() = default;
    __BUILT_IN __PAIR(__ONE x, __ONE y) : x(x), y(y) {}
};

__BUILT_IN __ONE __NAME(__float2, )(float x) { return x; }
__BUILT_IN __ONE __NAME(__double2, )(double x) { return x; }
__BUILT_IN float __NAME(__, 2float)(__ONE x) { return x; }
__BUILT_IN unsigned short __NAME(__, _as_ushort)(__ONE x) { return __BITS(x); }
__BUILT_IN short __NAME(__, _as_short)(__ONE x) { return __BITS(x); }
__BUILT_IN __ONE __NAME(__ushort_as_, )(unsigned short bits) { return __AS(__ONE, bits); }
__BUILT_IN __ONE __NAME(__short_as_, )(short bits) { return __AS(__ONE, bits); }
__BUILT_IN __ONE __NAME(__int2, _rn)(int x) { return x; }
__BUILT_IN __ONE __NAME(__uint2, _rn)(unsigned x) { return x; }
__BUILT_IN __ONE __NAME(__float2, _rn)(float x) { return x; }
__BUILT_IN __ONE __NAME(__float2, _rz)(float x) {
    unsigned short bits;
    asm("cvt.rz." __PTX ".f32 %0, %1;" : "=h"(bits) : "f"(x));
    return __AS(__ONE, bits);
}
#define __TO_INTEGERS(suffix, mode)                                                                   \
    __BUILT_IN int __NAME(__, 2int_##suffix)(__ONE x) { return __float2int_##suffix(x); }             \
    __BUILT_IN unsigned __NAME(__, 2uint_##suffix)(__ONE x) { return __float2uint_##suffix(x); }
__ROUNDINGS(__TO_INTEGERS)

__BUILT_IN __PAIR __NAME(__floats2, 2_rn)(float low, float high) {
    unsigned word;
    asm("cvt.rn." __PTX "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return __AS(__PAIR, word);
}
__BUILT_IN __PAIR __NAME(__float2, 2_rn)(float x) { return __NAME(__floats2, 2_rn)(x, x); }
__BUILT_IN __PAIR __NAME(__float22, 2_rn)(float2 v) { return __NAME(__floats2, 2_rn)(v.x, v.y); }
__BUILT_IN float2 __NAME(__, 22float2)(__PAIR v) { return {v.x, v.y}; }
__BUILT_IN __PAIR __NAME(__halves2, 2)(__ONE low, __ONE high) { return {low, high}; }
__BUILT_IN __PAIR __NAME(make_, 2)(__ONE low, __ONE high) { return {low, high}; }
__BUILT_IN __ONE __NAME(__low2, )(__PAIR v) { return v.x; }
__BUILT_IN __ONE __NAME(__high2, )(__PAIR v) { return v.y; }
__BUILT_IN __PAIR __NAME(__low2, 2)(__PAIR v) { return {v.x, v.x}; }
__BUILT_IN __PAIR __NAME(__high2, 2)(__PAIR v) { return {v.y, v.y}; }
__BUILT_IN float __low2float(__PAIR v) { return v.x; }
__BUILT_IN float __high2float(__PAIR v) { return v.y; }
__BUILT_IN __PAIR __lowhigh2highlow(__PAIR v) { return {v.y, v.x}; }

// One instruction on `type`, whose bits `as` gives, in registers of this kind.
#define __HALF_OPERATIONS(type, two, as, kind, ptx)                                                          \
    __BUILT_IN type __hfma##two(type x, type y, type z) {                                                    \
        auto bits = as(x);                                                                                   \
        asm("fma.rn." ptx " %0, %1, %2, %3;" : "=" kind(bits) : kind(as(x)), kind(as(y)), kind(as(z)));      \
        return __AS(type, bits);                                                                             \
    }                                                                                                        \
    __HALF_UNARY(__hneg##two, "neg.", type, as, kind, ptx) __HALF_UNARY(__habs##two, "abs.", type, as, kind, ptx) \
    __HALF_BINARY(__hmin##two, "min.", type, as, kind, ptx) __HALF_BINARY(__hmax##two, "max.", type, as, kind, ptx) \
    __HALF_ARITHMETIC(type, two, as, kind, ptx)                                                              \
    __BUILT_IN type operator-(type x) { return __hneg##two(x); }                                             \
    __BUILT_IN type operator+(type x) { return x; }                                                          \
    __HALF_OPERATOR(+, __hadd##two, type) __HALF_OPERATOR(-, __hsub##two, type) __HALF_OPERATOR(*, __hmul##two, type) \
    __BUILT_IN type atomicAdd(type* at, type x) {                                                            \
        auto bits = as(x);                                                                                   \
        asm volatile("atom.add.noftz." ptx " %0, [%1], %2;" : "=" kind(bits) : "l"(at), kind(as(x)) : "memory"); \
        return __AS(type, bits);                                                                             \
    }
#define __HALF_UNARY(name, opcode, type, as, kind, ptx)                                                      \
    __BUILT_IN type name(type x) {                                                                           \
        auto bits = as(x);                                                                                   \
        asm(opcode ptx " %0, %1;" : "=" kind(bits) : kind(as(x)));                                           \
        return __AS(type, bits);                                                                             \
    }
#define __HALF_BINARY(name, opcode, type, as, kind, ptx)                                                     \
    __BUILT_IN type name(type x, type y) {                                                                   \
        auto bits = as(x);                                                                                   \
        asm(opcode ptx " %0, %1, %2;" : "=" kind(bits) : kind(as(x)), kind(as(y)));                          \
        return __AS(type, bits);                                                                             \
    }
#define __HALF_OPERATOR(sign, function, type)                                                                \
    __BUILT_IN type operator sign(type x, type y) { return function(x, y); }                                 \
    __BUILT_IN type& operator sign##=(type& x, type y) { return x = function(x, y); }

// Before sm_90, bf16 has only the fused multiply-add. The constants are 1, -1 and -0, in each half of a word.
#undef __HALF_ARITHMETIC
#if __IS_BFLOAT16 && __CUDA_ARCH__ < 900
#define __HALF_ARITHMETIC(type, two, as, kind, ptx)                                                          \
    __BUILT_IN type __hadd##two(type x, type y) { return __hfma##two(x, __AS(type, decltype(as(x))(0x3f803f80)), y); } \
    __BUILT_IN type __hsub##two(type x, type y) { return __hfma##two(y, __AS(type, decltype(as(x))(0xbf80bf80)), x); } \
    __BUILT_IN type __hmul##two(type x, type y) { return __hfma##two(x, y, __AS(type, decltype(as(x))(0x80008000))); }
#else
#define __HALF_ARITHMETIC(type, two, as, kind, ptx)                                                          \
    __HALF_BINARY(__hadd##two, "add.", type, as, kind, ptx) __HALF_BINARY(__hsub##two, "sub.", type, as, kind, ptx) \
    __HALF_BINARY(__hmul##two, "mul.", type, as, kind, ptx)
#endif
__HALF_OPERATIONS(__ONE, , __BITS, "h", __PTX)
__HALF_OPERATIONS(__PAIR, 2, __WORD, "r", __PTX "x2")

// The rest is computed in float, and rounded once more.
__BUILT_IN __ONE __hdiv(__ONE x, __ONE y) { return float(x) / float(y); }
__BUILT_IN __PAIR __h2div(__PAIR x, __PAIR y) { return {__hdiv(x.x, y.x), __hdiv(x.y, y.y)}; }
__HALF_OPERATOR(/, __hdiv, __ONE) __HALF_OPERATOR(/, __h2div, __PAIR)
__BUILT_IN bool __hisnan(__ONE x) { return isnan(x); }
__BUILT_IN int __hisinf(__ONE x) { return isinf(x) ? (signbit(x) ? -1 : 1) : 0; }

#define __HALF_COMPARISON(name, sign, ordered)                                                               \
    __BUILT_IN bool operator sign(__ONE x, __ONE y) { return float(x) sign float(y); }                       \
    __BUILT_IN bool __h##name(__ONE x, __ONE y) { return ordered; }                                          \
    __BUILT_IN __PAIR __h##name##2(__PAIR x, __PAIR y) { return {float(__h##name(x.x, y.x)), float(__h##name(x.y, y.y))}; }
__HALF_COMPARISON(lt, <, x < y) __HALF_COMPARISON(le, <=, x <= y) __HALF_COMPARISON(eq, ==, x == y)
__HALF_COMPARISON(gt, >, x > y) __HALF_COMPARISON(ge, >=, x >= y) __HALF_COMPARISON(ne, !=, x < y || x > y)

#define __HALF_FUNCTION(name, ...)                                                                           \
    template <class Real = float> __BUILT_IN __ONE h##name(__ONE given) {                                    \
        Real x = given;                                                                                      \
        return __VA_ARGS__;                                                                                  \
    }                                                                                                        \
    template <class Real = float> __BUILT_IN __PAIR h2##name(__PAIR v) { return {h##name<Real>(v.x), h##name<Real>(v.y)}; }
__HALF_FUNCTION(exp, exp(x)) __HALF_FUNCTION(exp2, exp2(x)) __HALF_FUNCTION(log, log(x)) __HALF_FUNCTION(log2, log2(x))
__HALF_FUNCTION(sin, sin(x)) __HALF_FUNCTION(cos, cos(x)) __HALF_FUNCTION(tanh, tanh(x)) __HALF_FUNCTION(rcp, 1 / x)
__HALF_FUNCTION(sqrt, sqrt(x)) __HALF_FUNCTION(rsqrt, rsqrt(x)) __HALF_FUNCTION(floor, floor(x))
__HALF_FUNCTION(ceil, ceil(x)) __HALF_FUNCTION(trunc, trunc(x)) __HALF_FUNCTION(rint, rint(x))

#undef __ONE
#undef __PAIR
#undef __PTX
#undef __NAME
#undef __IS_BFLOAT16
