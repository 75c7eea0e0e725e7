"""Answers that readers may give, other than the stubs and the solutions."""

import math

import pytest

from workbench import exercises
from workbench.exercises.checker import get
from workbench.layout import Swizzle

RAISE = "if (lane == 0) flag = 1;"


@pytest.mark.parametrize(
    ("name", "edits", "verdict"),
    [
        ("hand_over", {RAISE: "flag = 1;"}, "race"),
        ("hand_over", {RAISE: f"__syncwarp(); {RAISE}"}, "Correct"),
        (
            "hand_over",
            {"* lane;": "* lane; __syncwarp();", "(!flag);\n        __threadfence_block();": "(!flag);"},
            "the acquire is missing",
        ),
        ("hand_over", {RAISE: "__syncwarp(); if (lane == 0) { __threadfence_block(); flag = 1; }"}, "Correct"),
        ("hand_over", {RAISE: "atomicAdd((int*)&flag, 1);", "(!flag)": "(flag < 32)"}, "Correct"),
        ("two switches", {"__attribute__((noinline)) ": ""}, "no longer calls"),
        ("two switches", {"(int64_t i) {": "(int64_t i) __arm_streaming {"}, "Correct"),
    ],
)
def test_an_edited_stub_gets_the_verdict_that_it_deserves(name, edits, verdict):
    source = get(name).stub
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    assert verdict in repr(exercises.check(name, source))


@pytest.mark.parametrize(
    ("name", "answer", "verdict"),
    [
        ("gemm intensity", lambda m, n, k: m * n * k // (m * k + k * n + m * n), "it is 1365.33, not 1365."),
        ("alias-fence", [], "is missing"),
        ("pitch", lambda columns, itemsize: -(-columns * itemsize // 16) * 16 / itemsize, "Correct"),
        ("sparsity-code", lambda four: 0b1011, "you gave 0b1011, but a code is one of 0b0100,"),
        ("pitch", lambda columns, itemsize: columns * itemsize, "longer than it need be"),
        ("scale-without-clipping", lambda largest: math.log2(largest / 6), "whole number"),
        ("one-register-32-rows", lambda lane: lane % 4 * 8 + lane / 4, "not 8.25"),
        ("narrow-rows", Swizzle(2, 3, 3), "That is TMA's 64-byte"),
        ("narrow-rows", Swizzle(3, 3, 3), "from row to row"),
    ],
)
def test_a_verdict_says_what_is_true_of_the_answer(name, answer, verdict):
    assert verdict in repr(exercises.check(name, answer))
