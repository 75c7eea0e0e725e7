// How the elementary functions are computed. Each reduces its argument to a short interval, and sums a Taylor series
// there. The common ones work in the argument's own type, and the rest in double.
#pragma once

namespace __series {

constexpr double PI_ = 0x1.921fb54442d18p+1, LN2_ = 0x1.62e42fefa39efp-1, LN2_REST_ = 0x1.abc9e3b39803fp-56;
constexpr double INFINITE_ = __builtin_inf(), UNDEFINED_ = __builtin_nan("");

template <class Real> __BUILT_IN Real fused(Real x, Real y, Real z) { return __builtin_elementwise_fma(x, y, z); }
template <class Real> __BUILT_IN Real size(Real x) { return __builtin_elementwise_abs(x); }
template <class Real> __BUILT_IN Real signed_as(Real x, Real sign) { return __builtin_elementwise_copysign(x, sign); }
template <class Real> __BUILT_IN Real nearest(Real x) { return __builtin_elementwise_roundeven(x); }
__BUILT_IN float quotient(float x, float y) { return __fdividef(x, y); }
__BUILT_IN double quotient(double x, double y) { return x / y; }

constexpr double factorial(int n) { return n ? n * factorial(n - 1) : 1; }
constexpr double alternate(int n) { return n % 2 ? -1 : 1; }

// The sum of term(i) x^i, with one number of terms for float and another for double.
template <int FOR_FLOAT, int FOR_DOUBLE, int FROM = 0, class Real, class Term> __BUILT_IN Real sum(Real x, Term term) {
    constexpr Real first = term(FROM);
    if constexpr (FROM + 1 == (sizeof(Real) == 4 ? FOR_FLOAT : FOR_DOUBLE)) return first;
    else return fused(sum<FOR_FLOAT, FOR_DOUBLE, FROM + 1>(x, term), x, first);
}

// x 2^n. Three factors reach from the least subnormal to past the largest number, and the last one rounds.
__BUILT_IN double scaled(double x, int n) {
    auto power = [](long exponent) __attribute__((nodebug)) { return __longlong_as_double((exponent + 1023) << 52); };
    int last = max(min(n, 1023), -1022), rest = max(min(n - last, 2046), -2044);
    return x * power(rest / 2) * power(rest - rest / 2) * power(last);
}

// The x / 2^n that lies in [0.5, 1), for a finite x other than 0.
template <class Real> __BUILT_IN Real mantissa(Real x, int& n) {
    using Bits = __Common<int, decltype(__builtin_choose_expr(sizeof(Real) == 4, 0, 0L))>;
    constexpr int FRACTION = sizeof(Real) == 4 ? 23 : 52, HALF = sizeof(Real) == 4 ? 126 : 1022;
    bool subnormal = size(x) < __builtin_bit_cast(Real, Bits(1) << FRACTION);
    Bits bits = __builtin_bit_cast(Bits, subnormal ? x * Real(0x1p54) : x);
    int exponent = (bits >> FRACTION & (2 * HALF + 3)) - HALF;
    n = exponent - 54 * subnormal;
    return __builtin_bit_cast(Real, Bits(bits - Bits(exponent) * (Bits(1) << FRACTION)));
}

// e^x - 1, for |x| up to ln 2.
template <class Real> __BUILT_IN Real small_expm1(Real x) {
    return fused(x * x, sum<8, 16>(x, [](int i) { return 1 / factorial(i + 2); }), x);
}

// e^(x + rest), where `rest` is what rounding took from x.
__BUILT_IN double exp(double x, double rest = 0) {
    if (size(x) > 750) return x > 0 ? INFINITE_ : 0;
    double n = nearest(x * (1 / LN2_));
    return scaled(1 + small_expm1(fused(n, -LN2_REST_, fused(n, -LN2_, x)) + rest), x == x ? int(n) : 0);
}
__BUILT_IN float exp(float x) {
    float n = nearest(min(max(x * 0x1.715476p+0f, -126.0f), 127.0f));
    return __exp2f(fused(x, 0x1.4ae0cp-26f, fused(x, 0x1.715476p+0f, -n))) * __int_as_float((int(n) + 127) << 23);
}
template <class Real> __BUILT_IN Real expm1(Real x) { return size(x) < Real(LN2_) ? signed_as(small_expm1(x), x) : exp(x) - 1; }

// x is (1 + f) 2^n, with 1 + f within a factor of the root of 2 from 1. Then ln(1 + f) = 2 atanh(s), for s = f / (2 + f).
template <class Real> __BUILT_IN Real near_one(Real x, int& n) {
    Real m = mantissa(x, n);
    bool low = m < Real(0.7071067811865476);
    n -= low;
    return (low ? 2 * m : m) - 1;
}
template <class Real> __BUILT_IN Real atanh_tail(Real s) {
    return s * s * sum<4, 11>(s * s, [](int i) { return 2.0 / (2 * i + 3); });
}

// ln x times `factor`, given also ln 2 times it.
template <class Real> __BUILT_IN Real log(Real x, Real factor = 1, Real of_two = LN2_) {
    int n;
    Real f = near_one(x, n), s = quotient(f, 2 + f);
    Real result = fused(Real(n), of_two, factor * fused(s, atanh_tail(s) - f, f));
    return x > 0 && x < Real(INFINITE_) ? result : x == 0 ? -Real(INFINITE_) : x < 0 ? Real(UNDEFINED_) : x;
}
template <class Real> __BUILT_IN Real log1p(Real x) {
    Real u = 1 + x;  // the second term makes up for this rounding
    return u == 1 ? x : u > 0 && u < Real(1e30) ? log(u) + quotient(x - (u - 1), u) : log(u);
}

// The logarithm is kept as two doubles, since its error is multiplied by y.
__BUILT_IN double pow(double x, double y) {
    bool whole = y == nearest(y), odd = whole && y / 2 != nearest(y / 2);
    double base = size(x), result;
    if (y == 0 || x == 1 || (x == -1 && size(y) == INFINITE_)) return 1;
    if (x != x || y != y || (x < 0 && base < INFINITE_ && !whole)) return UNDEFINED_;
    if (base == 0 || base == INFINITE_ || size(y) == INFINITE_) {
        result = (base > 1) == (y > 0) ? INFINITE_ : 0;
    } else {
        int n;
        double f = near_one(base, n), divisor = 2 + f, s = __ddiv_rn(f, divisor);
        double s_rest = (fused(-s, divisor, f) - s * (f - (divisor - 2))) / divisor;
        double twos = __dmul_rn(n, LN2_), high = __dadd_rn(twos, 2 * s);
        double low = (twos - high) + 2 * s + fused<double>(n, LN2_, -twos) + n * LN2_REST_;
        low += fused(s, atanh_tail(s), 2 * s_rest * (1 + s * s));
        double whole_log = __dadd_rn(high, low), product = __dmul_rn(y, whole_log);
        result = exp(product, fused(y, whole_log, -product) + y * (high - whole_log + low));
    }
    return odd ? signed_as(result, x) : result;
}

// Payne and Hanek's reduction: multiply by just those bits of 2 / pi that reach the quadrant and the fraction.
__BUILT_IN double reduce_large(double x, int& quadrant) {
    static constexpr unsigned long TWO_OVER_PI[] = {
        0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
        0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
        0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
    int n;
    unsigned long digits = mantissa(size(x), n) * 0x1p53, window[3];
    int word = (n + 9) / 64, skip = (n + 9) % 64;
    for (int i = 0; i < 3; ++i) window[i] = TWO_OVER_PI[word + i] << skip | TWO_OVER_PI[word + i + 1] >> 1 >> (63 - skip);
    unsigned long carried = __umul64hi(digits, window[2]), low = digits * window[1] + carried;
    unsigned long high = digits * window[0] + __umul64hi(digits, window[1]) + (low < carried);
    quadrant = (high + (1ul << 61)) >> 62;
    long upper = high << 2 | low >> 62;
    double fraction = (double(upper >> 32) * 0x1p32 + double(unsigned(upper)) + double(low << 2) * 0x1p-64) * 0x1p-64;
    if (x < 0) quadrant = -quadrant, fraction = -fraction;
    return fraction * (PI_ / 2);
}

// sin(x + quarters pi / 2).
template <class Real> __BUILT_IN Real sine(Real x, int quarters) {
    constexpr bool NARROW = sizeof(Real) == 4;
    Real n = nearest(x * Real(2 / PI_)), r = fused(n, -Real(PI_ / 2), x);
    r = fused(n, Real(NARROW ? 0x1.777a5cp-25 : -0x1.1a62633145c07p-54), r);
    r = fused(n, Real(NARROW ? 0x1.ee59dap-50 : 0x1.f1976b7ed8fbcp-110), r);
    int quadrant = __double2int_rn(n);
    if (size(x) > Real(1e5) && size(x) < Real(INFINITE_)) r = reduce_large(x, quadrant);
    quadrant += quarters;
    Real odd = fused(r * r * r, sum<4, 8>(r * r, [](int i) { return -alternate(i) / factorial(2 * i + 3); }), r);
    Real even = sum<6, 10>(r * r, [](int i) { return alternate(i) / factorial(2 * i); });
    return x == 0 && !quarters ? x : (quadrant & 2 ? -1 : 1) * (quadrant & 1 ? even : odd);
}

__BUILT_IN double atan2(double y, double x) {
    double low = min(size(x), size(y)), high = max(size(x), size(y)), t = low == high ? low > 0 : low / high;
    bool wide = t > 0.5;
    if (wide) t = (t - 1) / (t + 1);
    double angle = wide * (PI_ / 4) + fused(t * t * t, sum<0, 25>(t * t, [](int i) { return -alternate(i) / (2 * i + 3); }), t);
    if (size(y) > size(x)) angle = PI_ / 2 - angle;
    return x != x || y != y ? UNDEFINED_ : signed_as(__builtin_signbit(x) ? PI_ - angle : angle, y);
}

template <class Real> __BUILT_IN Real tanh(Real x) {
    Real t = expm1(2 * size(x));
    return signed_as(size(x) > 20 ? 1 : quotient(t, t + 2), x);
}

// erf x, for |x| up to 1.
template <class Real> __BUILT_IN Real small_erf(Real x) {
    auto term = [](int i) { return 1.1283791670955126 * alternate(i) / (factorial(i) * (2 * i + 1)) - !i; };
    return fused(x, sum<11, 19>(x * x, term), x);
}

// From 0.5 on, the trapezoid rule on erfc's integral, in steps of 1/2, and its pole (Chiarella and Reichel, 1968).
__BUILT_IN double erfc(double x) {
    double a = min(size(x), 30.0), square = __dmul_rn(a, a), total = 0;
    if (!(size(x) >= 0.5)) return 1 - small_erf(x);
    for (int i = 12; i > 0; --i) total += exp(-0.25 * i * i) / (0.25 * i * i + square);
    double tail = a / PI_ * (total + 0.5 / square) * exp(-square, -fused(a, a, -square));
    if (a < 2 * PI_) tail -= 2 / expm1(4 * PI_ * a);
    return x > 0 ? tail : 2 - tail;
}
__BUILT_IN double erf(double x) { return size(x) > 1 ? signed_as(1 - erfc(size(x)), x) : small_erf(x); }

// The polynomial is a least-squares fit to log2 erfc, from 1 to 4.
__BUILT_IN float erf(float x) {
    auto fit = [](int i) {
        constexpr float TERMS[] = {-2.66841674f, -3.80721831f, -1.21643639f, -0.0595772527f, 0.0137854004f,
                                   -0.00230283733f, 0.00019037709f};
        return TERMS[i];
    };
    return size(x) > 1 ? signed_as(1 - __exp2f(sum<7, 0>(min(size(x), 4.0f) - 1, fit)), x) : small_erf(x);
}

// Long division, which is exact.
__BUILT_IN double fmod(double x, double y) {
    double rest = size(x), unit = size(y);
    if (!(rest < INFINITE_ && unit > 0)) return UNDEFINED_;
    while (rest >= unit) {
        int above, below;
        bool fits = mantissa(rest, above) >= mantissa(unit, below);
        rest -= scaled(unit, above - below - !fits);
    }
    return signed_as(rest, x);
}

}  // namespace __series
