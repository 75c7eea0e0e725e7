"""Lesson 06's slow kernels: other cures that must pass, and mistakes that must not."""

import pytest

from workbench import exercises

SWAP = {"row = 32 * blockIdx.y + threadIdx.x": "row = 32 * blockIdx.y + threadIdx.y + i"}
ALONG = {"col = 32 * blockIdx.x + threadIdx.y + i": "col = 32 * blockIdx.x + threadIdx.x"}
SMALL = {"window[12000]": "window[136]"}


def check(name, edits):
    source = exercises.get(name).stub
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    return exercises.check(name, source)


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        ("add_bias", {"threadIdx.x;": "4 * threadIdx.y + i / 8;", **ALONG}),
        ("similarity", {"b_tile[y][x] =": "b_tile[y][x ^ y] =", "b_tile[x][k]": "b_tile[x][k ^ x]"}),
        ("similarity", {"b_tile[32][32]": "b_tile[32][36]"}),  # The compiler loads four floats at once.
        ("moving_sum", {"window[12000]": "window[1024]"}),
        ("moving_sum", {"window[t] =": "//", "if (t < 8)": "//", "window[t + i]": "x[start + t + i]"}),
    ],
)
def test_another_cure_passes(name, edits):
    verdict = check(name, edits)
    assert verdict, verdict.message


@pytest.mark.parametrize(
    ("name", "edits", "told"),
    [
        ("add_bias", {}, "`st.global.f32` at line 7|`ld.global.f32` at line 6"),
        ("add_bias", SWAP, "wrong|Nothing was written|race"),
        ("add_bias", SWAP | ALONG | {"bias[col]": "bias[row]"}, "wrong"),
        ("add_bias", {"const float* x": "const float* __restrict__ x"}, "sectors"),
        ("similarity", {}, "at line 13, which takes 32"),
        ("similarity", {"a_tile[32][32]": "a_tile[32][33]"}, "at line 13"),
        ("similarity", {"b_tile[32][32]": "b_tile[32][40]"}, "which takes 8 where 4 would do"),
        ("similarity", {"b_tile[y][x] =": "b_tile[x][y] =", "b_tile[x][k]": "b_tile[k][x]"}, "at line 9"),
        ("similarity", {"b_tile[x][k]": "b_tile[k][x]"}, "wrong"),
        ("similarity", {"b_tile[x][k]": "b[(32 * blockIdx.x + x) * n + start + k]"}, "sectors"),
        ("moving_sum", {}, "holds only 4 of these blocks"),
        ("moving_sum", {"window[12000]": "window[6000]"}, "holds only 9 of these blocks"),
        ("moving_sum", {"window[12000]": "window[128]"}, "out-of-bounds"),
        ("moving_sum", SMALL | {"__syncthreads();": ""}, "race|uninitialized"),
    ],
)
def test_a_mistake_is_named(name, edits, told):
    verdict = check(name, edits)
    assert not verdict and any(words in repr(verdict) for words in told.split("|")), repr(verdict)
