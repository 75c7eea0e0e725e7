"""Stand-ins for the C and C++ standard headers, which NVRTC lacks and pasted kernels include.

NVRTC has the device forms of `printf`, `assert`, `memcpy` and the mathematical functions built in, so their headers
need little. The others forward to libcu++, the toolkit's own standard library.
"""

_FORWARDED = ("array", "climits", "cstddef", "cstdint", "limits", "tuple", "type_traits", "utility")
_BUILT_IN = ("cstdio", "cstdlib", "cstring")

_FLOAT = """
#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep+127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp+1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#endif
"""

# Not libcu++'s <cmath>: CUTLASS does not compile after that one's FP_NAN.
_FUNCTIONS = "abs ceil cos erf exp exp2 fabs floor fma fmax fmin isinf isnan log log2 pow round sin sqrt tanh"
_MATH = """
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif
#ifndef M_PI
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif
"""

# Unlike the built-in `min` and `max`, these are constexpr, and return their first argument beside a NaN.
# Without the `#line`, the PTX would name this header by the working directory.
_ALGORITHM = """#line 2 "/algorithm"
#pragma once
#include <utility>
namespace std {
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}
}
"""

#: NVRTC defines `assert` before it reads any of the source, so a later NDEBUG alone would leave it on.
HONOUR_NDEBUG = "#ifdef NDEBUG\n#undef assert\n#define assert(...) ((void)0)\n#endif\n"

_AS_STD = "namespace cuda { namespace std {} }\nnamespace std { using namespace ::cuda::std; }\n"

HEADERS = {
    **{name: f"#include <cuda/std/{name}>\n{_AS_STD}" for name in _FORWARDED},
    **dict.fromkeys(_BUILT_IN, "\n"),
    "algorithm": _ALGORITHM,
    "cassert": f"#include <cuda/std/cassert>\n{HONOUR_NDEBUG}",
    "cfloat": f"#include <cuda/std/cfloat>\n{_FLOAT}",
    "cmath": _MATH + "".join(f"namespace std {{ using ::{name}; }}\n" for name in _FUNCTIONS.split()),
}
HEADERS |= {f"{name[1:]}.h": f"#include <{name}>\n" for name in HEADERS if name.startswith("c")}

# clang has libc++ for the forwarded headers, and there it is libcu++'s names that forward.
FOR_CLANG = {
    **{name: HEADERS[name] for name in ("cmath", *_BUILT_IN, "math.h", "stdio.h", "stdlib.h", "string.h")},
    "algorithm": "".join(f"#include <__algorithm/{name}.h>\n" for name in ("min", "max", "clamp")),
    "cooperative_groups/reduce.h": "#include <cooperative_groups.h>\n",
    **dict.fromkeys(("cassert", "assert.h"), HONOUR_NDEBUG),
    **dict.fromkeys(("cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h", "vector_types.h"), "\n"),
    **{
        f"cuda/std/{name}": f"#include <{name}>\nnamespace std {{}}\nnamespace cuda::std {{ using namespace ::std; }}\n"
        for name in HEADERS
        if "." not in name
    },
}
