"""A struct's padding may go to global memory unwritten. Its members may not."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import places

#: The type, the statements that set all members but one, and the one that sets the last.
STRUCTS = {
    "a tail": ("struct S { float a; char b; };", "s.a = 1;", "s.b = 2;"),
    "a gap": ("struct alignas(8) S { char a; float b; };", "s.b = 1;", "s.a = 2;"),
    "aligned": ("struct alignas(16) S { float x, y, z; };", "s.x = s.y = 1;", "s.z = 2;"),
    "nested": (
        "struct P { int a; char b; }; struct B { short c; }; struct S : B { P p[2][1]; void* q; static int n; };",
        "s.c = s.p[0][0].a = s.p[0][0].b = s.p[1][0].a = 1; s.q = 0;",
        "s.p[1][0].b = 2;",
    ),
    "a template": (
        "#include <cuda_fp16.h>\ntemplate <class T> struct alignas(8) V { T v[3]; }; using S = V<__half>;",
        "s.v[0] = s.v[1] = 1.f;",
        "s.v[2] = 2.f;",
    ),
    "bit fields": ("struct S { unsigned a : 3, b : 2; };", "s.a = 1;", "s.b = 2;"),
    "a union": (
        "enum E : char { A }; struct S { union { char c[3]; short h; }; int i; E e; };",
        "s.h = s.i = 1; s.e = A;",
        "s.c[2] = 2;",
    ),
    "no padding": ("using S = float4;", "s.x = s.y = s.z = 1;", "s.w = 2;"),
}
COPIES = {
    "shared": ("__shared__", "__syncthreads(); out[t] = all[t ^ 1];"),
    "local": ("", "out[t] = all[t + zero];"),
    "cast": ("__shared__", "__syncthreads(); ((S*)bytes)[t] = all[t ^ 1];"),
    "variable": ("__shared__", "__syncthreads(); kept[t] = all[t ^ 1]; bytes[t] = 1;"),
    "bulk": (
        "__shared__",
        'asm volatile("fence.proxy.async;"); __syncthreads(); if (t == 0) asm volatile('
        '"cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"'
        '"cp.async.bulk.wait_group 0;" :: "l"(out), '
        '"r"((int)__cvta_generic_to_shared(all)), "n"(sizeof all) : "memory");',
    ),
}


OTHERS = [("aligned", "local"), ("a tail", "bulk"), ("a gap", "cast"), ("nested", "cast"), ("aligned", "variable")]


@pytest.mark.parametrize("place", places)
@pytest.mark.parametrize(("struct", "copy"), [*((name, "shared") for name in STRUCTS), *OTHERS])
def test_only_members_must_be_written(struct, copy, place):
    (declaration, most, last), (space, store) = STRUCTS[struct], COPIES[copy]
    source = f"""{declaration}
    __device__ S kept[32];
    __global__ void copy(int zero, S* __restrict__ out, char* bytes, int no_member, int no_element) {{
        {space} __align__(16) S all[32];
        int t = threadIdx.x;
        S& s = all[t];
        if (t != no_element) {{ {most} if (t != no_member) {last} }}
        {store}
    }}"""
    kernel = wb.Kernel(source, "copy", "sm_90a")
    out = [place(np.zeros(32 * 32, np.uint8)) for _ in range(2)]
    kernel(1, 32, (0, *out, -1, -1))
    assert np.any(wb.to_host(*out))
    for unwritten in [(7, -1), (-1, 7)] if place is np.asarray else ():
        with pytest.raises(wb.KernelFault, match="which nothing has written") as caught:
            kernel(1, 32, (0, *out, *unwritten))
        assert caught.value.kind == "uninitialized"
