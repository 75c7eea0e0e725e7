// The functions of <math.h>. Each has a name for float, such as expf, and an overloaded one, such as exp.
#pragma once
#include "series.h"

// An overloaded name works in float on arguments that all convert to float but not from an integer or a double.
template <class Value> constexpr bool __is_wide = __is_arithmetic(Value) && !__is_same(Value, float);
template <bool WIDE> struct __Precision { using type = float; };
template <> struct __Precision<true> { using type = double; };
template <class... Values> using __Real = typename __Precision<(__is_wide<Values> || ...)>::type;

// `result` is an expression of x and y, whose type is Real.
#define __OF_ONE(name, ...)                                                                    \
    template <class Value, class Real = __Real<Value>, class = decltype(Real(*(Value*)0))>     \
    __BUILT_IN Real name(Value given) {                                                        \
        Real x = given;                                                                        \
        return __VA_ARGS__;                                                                    \
    }                                                                                          \
    template <class Real = float> __BUILT_IN float name##f(float x) { return name(Real(x)); }
#define __OF_TWO(name, ...)                                                                    \
    template <class Left, class Right, class Real = __Real<Left, Right>,                       \
              class = decltype(Real(*(Left*)0) + Real(*(Right*)0))>                            \
    __BUILT_IN Real name(Left left, Right right) {                                             \
        Real x = left, y = right;                                                              \
        return __VA_ARGS__;                                                                    \
    }                                                                                          \
    template <class Real = float> __BUILT_IN float name##f(float x, float y) { return name(Real(x), Real(y)); }

// What --use_fast_math makes of a function on floats.
#ifdef __WB_FAST_MATH
#define __OR_FAST(fast, exact) (sizeof(Real) == 4 ? Real(fast) : Real(exact))
#else
#define __OR_FAST(fast, exact) (exact)
#endif

__OF_ONE(fabs, __series::size(x))
__OF_ONE(floor, __builtin_elementwise_floor(x))
__OF_ONE(ceil, __builtin_elementwise_ceil(x))
__OF_ONE(trunc, __builtin_elementwise_trunc(x))
__OF_ONE(round, __builtin_elementwise_round(x))
__OF_ONE(rint, __series::nearest(x))
__OF_ONE(nearbyint, __series::nearest(x))
__OF_ONE(sqrt, __builtin_elementwise_sqrt(x))
__OF_TWO(fmin, min(x, y))
__OF_TWO(fmax, max(x, y))
__OF_TWO(fdim, x <= y ? 0 : x - y)
__OF_TWO(copysign, __series::signed_as(x, y))
__OF_ONE(cbrt, copysign(__series::pow(fabs(1.0 * x), 1.0 / 3), x))
__OF_TWO(fmod, __series::fmod(x, y))

__OF_ONE(exp, __OR_FAST(__expf(x), __series::exp(x)))
__OF_ONE(exp2, sizeof(Real) == 4 ? __exp2f(x) : __series::pow(2, x))
__OF_ONE(exp10, __OR_FAST(__exp10f(x), __series::pow(10, x)))
__OF_ONE(expm1, __series::expm1(x))
__OF_ONE(log, __OR_FAST(__logf(x), __series::log(x)))
__OF_ONE(log2, __OR_FAST(__log2f(x), __series::log<Real>(x, 1 / __series::LN2_, 1)))
__OF_ONE(log10, __OR_FAST(__log10f(x), __series::log<Real>(x, 0.4342944819032518, 0.3010299956639812)))
__OF_ONE(log1p, __series::log1p(x))
__OF_TWO(pow, __OR_FAST(__powf(x, y), __series::pow(x, y)))

__OF_ONE(sin, __OR_FAST(__sinf(x), __series::sine(x, 0)))
__OF_ONE(cos, __OR_FAST(__cosf(x), __series::sine(x, 1)))
__OF_ONE(tan, sin(x) / cos(x))
__OF_TWO(atan2, __series::atan2(x, y))
__OF_ONE(atan, __series::atan2(x, 1))
__OF_ONE(asin, __series::atan2(x, sqrt((1.0 - x) * (1.0 + x))))
__OF_ONE(acos, __series::atan2(sqrt((1.0 - x) * (1.0 + x)), x))

// Halving x first keeps a result just below the largest number finite.
__OF_ONE(cosh, 0.5 * exp(fabs(x) / 2.0) * exp(fabs(x) / 2.0) + 0.5 * exp(-fabs(1.0 * x)))
__OF_ONE(sinh, copysign(fabs(x) > 20 ? cosh(1.0 * x) : (expm1(1.0 * x) - expm1(-1.0 * x)) / 2, x))
__OF_ONE(tanh, __OR_FAST(__tanhf(x), __series::tanh(x)))
__OF_ONE(asinh, copysign(fabs(x) > 1e9 ? log(fabs(1.0 * x)) + __series::LN2_
                                       : log1p(fabs(x) + 1.0 * x * x / (1 + sqrt(1 + 1.0 * x * x))), x))
__OF_ONE(atanh, copysign(log1p(2.0 * fabs(x) / (1.0 - fabs(x))) / 2, x))
__OF_ONE(erf, __series::erf(x))
__OF_ONE(erfc, __series::erfc(x))
__OF_ONE(normcdf, __series::erfc(x * -0.7071067811865476) / 2)

__BUILT_IN float rsqrt(float x) { return rsqrtf(x); }
__BUILT_IN double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
__BUILT_IN float fdividef(float x, float y) { return x / y; }
__BUILT_IN float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
template <class First, class Second, class Third> __BUILT_IN auto fma(First x, Second y, Third z) {
    return __series::fused<__Real<First, Second, Third>>(x, y, z);
}

// These work in float or double, as their first argument is.
#define __BOTH(name, result, parameters, ...)                                                    \
    template <class Value, class Real = __Real<Value>> __BUILT_IN result name parameters(Value) { \
        Real x = given;                                                                          \
        __VA_ARGS__;                                                                             \
    }                                                                                            \
    template <class Real = float> __BUILT_IN result name##f parameters(float) {                  \
        Real x = given;                                                                          \
        __VA_ARGS__;                                                                             \
    }
#define __ALONE(Given) (Given given)
#define __WITH_EXPONENT(Given) (Given given, int n)
#define __TO_EXPONENT(Given) (Given given, int* n)
#define __TO_WHOLE(Given) (Given given, Real* whole)
#define __TO_BOTH(Given) (Given given, Real* sine, Real* cosine)
__BOTH(lrint, long, __ALONE, return __double2ll_rn(x))
__BOTH(llrint, long long, __ALONE, return __double2ll_rn(x))
__BOTH(lround, long, __ALONE, return __double2ll_rz(round(x)))
__BOTH(llround, long long, __ALONE, return __double2ll_rz(round(x)))
__BOTH(ldexp, Real, __WITH_EXPONENT, return __series::scaled(x, n))
__BOTH(scalbn, Real, __WITH_EXPONENT, return __series::scaled(x, n))
__BOTH(frexp, Real, __TO_EXPONENT, *n = 0; return x == 0 || !__builtin_isfinite(x) ? x : __series::mantissa(x, *n))
__BOTH(ilogb, int, __ALONE, int n = 0;
       return x == 0 || x != x ? -__INT_MAX__ - 1 : __builtin_isinf(x) ? __INT_MAX__ : (__series::mantissa(x, n), n - 1))
__BOTH(logb, Real, __ALONE, return x == 0 ? -__series::INFINITE_ : __builtin_isfinite(x) ? ilogb(x) : x * x)
__BOTH(modf, Real, __TO_WHOLE, *whole = trunc(x); return copysign(x == *whole ? 0 : x - *whole, x))
__BOTH(sincos, void, __TO_BOTH, *sine = sin(x); *cosine = cos(x))
__BOTH(sincospi, void, __TO_BOTH, x -= 2 * rint(x / 2); int quarter = __double2ll_rn(2 * x);
       double angle = (x - quarter / 2.0) * 3.14159265358979323846, s = sin(angle), c = cos(angle);
       *sine = (quarter & 1 ? c : s) * (quarter & 2 ? -1 : 1); *cosine = (quarter & 1 ? s : c) * (quarter + 1 & 2 ? -1 : 1))

#define __TEST(name) \
    template <class Value> __BUILT_IN bool name(Value x) { return __builtin_##name(__Real<Value>(x)); }
__TEST(isnan) __TEST(isinf) __TEST(isfinite) __TEST(signbit)
