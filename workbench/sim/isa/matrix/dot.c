// The sum at the heart of a tensor core's dot product, for 16 columns of the result at a time. See dot.py.
// A double holds each product and each sum of cut terms exactly. Infinities and NaNs follow the ordinary rules.

enum { LANES = 16, DEEPEST = 64, NAN_BITS = 0x7FFFFFFF };
typedef double Reals __attribute__((ext_vector_type(LANES)));
typedef long long Longs __attribute__((ext_vector_type(LANES)));
typedef float Floats __attribute__((ext_vector_type(LANES), aligned(4)));
typedef int Ints __attribute__((ext_vector_type(LANES)));

#define CONVERT __builtin_convertvector
#define MAX __builtin_elementwise_max
#define CUT __builtin_elementwise_trunc
#define POWER_OF_TWO(exponents) ((Reals)(CONVERT((exponents) + 1023, Longs) << 52))
#define EXPONENT(reals) (CONVERT((Longs)(reals) >> 52 & 0x7FF, Ints) - 1023)

// c += a @ b.T, where a is (batch, rows, depth), b is (batch, columns, depth) and c is (batch, rows, columns).
void fused_sums(const double* a, const int* a_exponents, const double* b, const int* b_exponents, float* c,
                int batch, int rows, int columns, int depth,
                int kept, int min_exponent, int least_top, int fraction_bits, int to_nearest) {
    Reals right[DEEPEST];
    Ints right_exponents[DEEPEST];
    for (long item = 0; item < batch; ++item) {
        for (int column = 0; column < columns; column += LANES) {
            for (int lane = 0; lane < LANES; ++lane) {
                long start = (item * columns + column + lane) * depth;
                for (int k = 0; k < depth; ++k) {
                    ((double*)&right[k])[lane] = b[start + k];
                    ((int*)&right_exponents[k])[lane] = b_exponents[start + k];
                }
            }
            for (long row = item * rows; row < (item + 1) * rows; ++row) {
                Floats* place = (Floats*)(c + row * columns + column);
                Reals addend = CONVERT(*place, Reals);

                // The largest exponent. A zero has none, and a subnormal has its format's least.
                Ints top = *place == 0 ? (Ints)least_top : MAX(EXPONENT(addend), (Ints)min_exponent);
                for (int k = 0; k < depth; ++k) top = MAX(top, a_exponents[row * depth + k] + right_exponents[k]);
                top = __builtin_elementwise_min(top, (Ints)512);  // only an infinity's or a NaN's is more

                Reals scale = POWER_OF_TWO(kept - top), sum = CUT(addend * scale);
                for (int k = 0; k < depth; ++k) sum += CUT(a[row * depth + k] * right[k] * scale);
                sum *= POWER_OF_TWO(top - kept);

                Ints last_bit = MAX(EXPONENT(sum), (Ints)min_exponent) - fraction_bits;
                sum *= POWER_OF_TWO(-last_bit);
                sum = (to_nearest ? __builtin_elementwise_rint(sum) : CUT(sum)) * POWER_OF_TWO(last_bit);
                Floats result = CONVERT(sum, Floats) + 0.0f;  // a zero is always positive
                *place = (Floats)(result == result ? (Ints)result : (Ints)NAN_BITS);
            }
        }
    }
}
