// The vector types, such as float4, and their make_ functions. A vector of 2 or 4 is aligned to its size, up to 16.
#pragma once

#define __VECTORS(name, type)                                                                        \
    struct name##1 { type x; };                                                                      \
    struct alignas(2 * sizeof(type)) name##2 { type x, y; };                                         \
    struct name##3 { type x, y, z; };                                                                \
    struct alignas(sizeof(type) < 4 ? 4 * sizeof(type) : 16) name##4 { type x, y, z, w; };           \
    __BUILT_IN name##1 make_##name##1(type x) { return {x}; }                                        \
    __BUILT_IN name##2 make_##name##2(type x, type y) { return {x, y}; }                             \
    __BUILT_IN name##3 make_##name##3(type x, type y, type z) { return {x, y, z}; }                  \
    __BUILT_IN name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
__VECTORS(char, signed char)
__VECTORS(uchar, unsigned char)
__VECTORS(short, short)
__VECTORS(ushort, unsigned short)
__VECTORS(int, int)
__VECTORS(uint, unsigned)
__VECTORS(long, long)
__VECTORS(ulong, unsigned long)
__VECTORS(longlong, long long)
__VECTORS(ulonglong, unsigned long long)
__VECTORS(float, float)
__VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __BUILT_IN constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    __BUILT_IN constexpr dim3(uint3 sides) : x(sides.x), y(sides.y), z(sides.z) {}
    __BUILT_IN constexpr operator uint3() const { return {x, y, z}; }
};
