"""The exercises of lesson 09."""

from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import hopper
from workbench.layout import Descriptor


def place(thread: int, register: int) -> tuple[int, int]:
    warp, lane = divmod(thread, 32)
    row = 16 * warp + lane // 4 + 8 * (register // 2 % 2)
    column = 8 * (register // 4) + 2 * (lane % 4) + register % 2
    return row, column


@exercise(
    "whose-sum",
    hint="Each warp has 16 rows. Each four registers cover 8 columns: two neighbours, then the two 8 rows below.",
    stub=lambda thread, register: (thread // 4, 2 * (thread % 4) + register),
    solution=place,
)
def _whose_sum(answer: Callable[[int, int], tuple[int, int]]) -> str:
    product = hopper.one_tile(np.eye(64, dtype=np.float16), np.arange(64 * 24, dtype=np.float16).reshape(64, 24))
    for (thread, register), number in np.ndenumerate(product.registers):
        said, found = tuple(answer(thread, register)), divmod(int(number), 24)
        expect(said == found, f"Register {register} of thread {thread} holds element {found}, not {said}.")
    return f"All 1,536 accumulators of an m64n24 are where you said. Ran on: {product.run.where}."


def encode(start: int, leading: int, stride: int, swizzle: int) -> int:
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return start // 16 | leading // 16 << 16 | stride // 16 << 32 | mode << 62


@exercise(
    "encode-descriptor",
    hint="The three distances count units of 16 bytes. The swizzle's bits are 1 for 128 bytes, 2 for 64 and 3 for 32.",
    stub=lambda start, leading, stride, swizzle: start | leading << 16 | stride << 32,
    solution=encode,
)
def _encode_descriptor(answer: Callable[[int, int, int, int], int]) -> str:
    for fields in ((1024, 128, 256, 0), (1024, 16, 1024, 128), (4128, 16, 512, 64), (9216, 16, 256, 32)):
        said, read = int(answer(*fields)), hopper.read_operand(Descriptor(*fields))
        expect(said == read.bits, f"For {fields} you give {said:#018x}, and the kernel made {read.bits:#018x}.")
    return "The kernel's `make_descriptor` gives the same bits."


@exercise(
    "core-matrices",
    hint="Without a swizzle, the leading offset goes to the next core matrix along K, and the stride offset to the one "
    "8 rows down. A core matrix has 128 bytes.",
    stub=Descriptor(start=1024, leading=16, stride=1024, swizzle=0),
    solution=Descriptor(start=1024, leading=128, stride=256, swizzle=0),
)
def _core_matrices(answer: Descriptor) -> str:
    expect(isinstance(answer, Descriptor), f"The answer is a `layout.Descriptor`, not {answer!r}.")
    row, k = np.indices((64, 16))
    stored = 1024 + 128 * (row // 8 * 2 + k // 8) + 16 * (row % 8) + 2 * (k % 8)
    read = hopper.read_operand(answer)
    for at in map(tuple, np.argwhere(read.found != stored)[:1].tolist()):
        expect(
            False, f"With {astuple(answer)[:4]}, wgmma read element {at} at {read.found[at]}. It is at {stored[at]}."
        )
    return f"wgmma read all 1,024 elements from where they are. Ran on: {read.run.where}."
