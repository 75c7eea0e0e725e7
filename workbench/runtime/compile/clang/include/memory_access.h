// Address spaces, loads and stores with cache hints, and atomics.
#pragma once

#define __SPACE(space, Space, number, test)                                                                        \
    __BUILT_IN size_t __cvta_generic_to_##space(const void* pointer) {                                             \
        return (size_t)(const __attribute__((address_space(number))) void*)pointer;                                \
    }                                                                                                              \
    __BUILT_IN void* __cvta_##space##_to_generic(size_t address) {                                                 \
        return (void*)(__attribute__((address_space(number))) void*)address;                                       \
    }                                                                                                              \
    __BUILT_IN unsigned __is##Space(const void* pointer) { return __nvvm_isspacep_##test(pointer); }
__SPACE(global, Global, 1, global)
__SPACE(shared, Shared, 3, shared)
__SPACE(constant, Constant, 4, const)
__SPACE(local, Local, 5, local)

// One instruction for any type of 1 to 16 bytes.
#define __LOAD(name, opcode)                                                                                       \
    template <class Value> __BUILT_IN Value name(const Value* from) {                                              \
        unsigned word[4];                                                                                          \
        if constexpr (sizeof(Value) == 1) asm volatile(opcode ".u8 %0, [%1];" : "=r"(word[0]) : "l"(from));        \
        else if constexpr (sizeof(Value) == 2) asm volatile(opcode ".u16 %0, [%1];" : "=r"(word[0]) : "l"(from));  \
        else if constexpr (sizeof(Value) == 4) asm volatile(opcode ".b32 %0, [%1];" : "=r"(word[0]) : "l"(from));  \
        else if constexpr (sizeof(Value) == 8)                                                                     \
            asm volatile(opcode ".v2.b32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(from));             \
        else                                                                                                       \
            asm volatile(opcode ".v4.b32 {%0, %1, %2, %3}, [%4];"                                                  \
                         : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]) : "l"(from));                \
        static_assert(16 % sizeof(Value) == 0, #name " takes a type of 1, 2, 4, 8 or 16 bytes");                   \
        Value value;                                                                                               \
        __builtin_memcpy((void*)&value, word, sizeof(Value));                                                      \
        return value;                                                                                              \
    }
__LOAD(__ldg, "ld.global.nc")
__LOAD(__ldca, "ld.global.ca")
__LOAD(__ldcg, "ld.global.cg")
__LOAD(__ldcs, "ld.global.cs")
__LOAD(__ldlu, "ld.global.lu")
__LOAD(__ldcv, "ld.global.cv")

#define __STORE(name, opcode)                                                                                      \
    template <class Value> __BUILT_IN void name(Value* to, __remove_cv(Value) value) {                             \
        static_assert(16 % sizeof(Value) == 0, #name " takes a type of 1, 2, 4, 8 or 16 bytes");                   \
        unsigned word[4] = {};                                                                                     \
        __builtin_memcpy(word, &value, sizeof(Value));                                                             \
        if constexpr (sizeof(Value) == 1) asm volatile(opcode ".u8 [%0], %1;" :: "l"(to), "r"(word[0]) : "memory"); \
        else if constexpr (sizeof(Value) == 2) asm volatile(opcode ".u16 [%0], %1;" :: "l"(to), "r"(word[0]) : "memory"); \
        else if constexpr (sizeof(Value) == 4) asm volatile(opcode ".b32 [%0], %1;" :: "l"(to), "r"(word[0]) : "memory"); \
        else if constexpr (sizeof(Value) == 8)                                                                     \
            asm volatile(opcode ".v2.b32 [%0], {%1, %2};" :: "l"(to), "r"(word[0]), "r"(word[1]) : "memory");      \
        else                                                                                                       \
            asm volatile(opcode ".v4.b32 [%0], {%1, %2, %3, %4};"                                                  \
                         :: "l"(to), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]) : "memory");           \
    }
__STORE(__stwb, "st.global.wb")
__STORE(__stcg, "st.global.cg")
__STORE(__stcs, "st.global.cs")
__STORE(__stwt, "st.global.wt")

// The atomics are written as PTX, since clang's own would order other accesses, which CUDA's do not.
#define __ATOMIC_AT(name, scope, type, opcode, kind)                                                               \
    __BUILT_IN type name(type* at, type value) {                                                                   \
        asm volatile("atom" scope "." opcode " %0, [%1], %2;" : "=" kind(value) : "l"(at), kind(value) : "memory"); \
        return value;                                                                                              \
    }
#define __SWAP_AT(name, scope, type, bits, kind)                                                                   \
    __BUILT_IN type name(type* at, type expected, type value) {                                                    \
        asm volatile("atom" scope ".cas." bits " %0, [%1], %2, %3;"                                                \
                     : "=" kind(value) : "l"(at), kind(expected), kind(value) : "memory");                         \
        return value;                                                                                              \
    }
#define __SCOPES(define, name, ...) \
    define(name, "", __VA_ARGS__) define(name##_block, ".cta", __VA_ARGS__) define(name##_system, ".sys", __VA_ARGS__)
#define __ATOMIC(...) __SCOPES(__ATOMIC_AT, __VA_ARGS__)
#define __INTEGER_ATOMICS(type, number, bits, kind)                                                                \
    __ATOMIC(atomicMin, type, "min." number, kind) __ATOMIC(atomicMax, type, "max." number, kind)                  \
    __ATOMIC(atomicAnd, type, "and.b" bits, kind) __ATOMIC(atomicOr, type, "or.b" bits, kind)                      \
    __ATOMIC(atomicXor, type, "xor.b" bits, kind) __ATOMIC(atomicExch, type, "exch.b" bits, kind)                  \
    __ATOMIC(atomicAdd, type, "add.u" bits, kind) __SCOPES(__SWAP_AT, atomicCAS, type, "b" bits, kind)
__INTEGER_ATOMICS(int, "s32", "32", "r")
__INTEGER_ATOMICS(unsigned, "u32", "32", "r")
__INTEGER_ATOMICS(long long, "s64", "64", "l")
__INTEGER_ATOMICS(unsigned long long, "u64", "64", "l")
__SCOPES(__SWAP_AT, atomicCAS, unsigned short, "b16", "h")
__ATOMIC(atomicInc, unsigned, "inc.u32", "r")
__ATOMIC(atomicDec, unsigned, "dec.u32", "r")
__ATOMIC(atomicAdd, float, "add.f32", "f")
__ATOMIC(atomicAdd, double, "add.f64", "d")
__ATOMIC(atomicExch, float, "exch.b32", "f")

#define __SUBTRACT_AT(name, scope, type) \
    __BUILT_IN type name(type* at, type value) { \
        asm volatile("atom" scope ".add.u32 %0, [%1], %2;" : "=r"(value) : "l"(at), "r"(0u - value) : "memory"); \
        return value; \
    }
__SCOPES(__SUBTRACT_AT, atomicSub, int)
__SCOPES(__SUBTRACT_AT, atomicSub, unsigned)

__BUILT_IN float2 atomicAdd(float2* at, float2 v) {
    asm volatile("atom.global.add.v2.f32 {%0, %1}, [%2], {%0, %1};" : "+f"(v.x), "+f"(v.y) : "l"(at) : "memory");
    return v;
}
__BUILT_IN float4 atomicAdd(float4* at, float4 v) {
    asm volatile("atom.global.add.v4.f32 {%0, %1, %2, %3}, [%4], {%0, %1, %2, %3};"
                 : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w) : "l"(at) : "memory");
    return v;
}
