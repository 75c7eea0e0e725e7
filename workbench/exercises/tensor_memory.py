"""The questions of lessons 23 and 24."""

from collections.abc import Callable

import numpy as np

from workbench import formats, layout
from workbench.exercises.checker import exercise, expect
from workbench.kernels.ops.sm100.config import Sm100Config
from workbench.kernels.teaching import tensor_memory


def address(m: int, n: int) -> int:
    lane = m // 16 * 32 + m % 16
    return lane << 16 | n


@exercise(
    "tmem-address",
    hint="Each quarter has 32 lanes, and gets 16 rows. An address is `lane << 16 | column`.",
    stub=lambda m, n: m << 16 | n,
    solution=address,
)
def _tmem_address(answer: Callable[[int, int], int]) -> str:
    a, b = np.zeros((64, 16)), np.zeros((16, 16))  # Their product is 1 + 16 m + n.
    a[:, 0], a[:, 1], b[:, 0], b[:, 1] = np.arange(64), 1, 16, 1 + np.arange(16)
    a, b = (tensor_memory.encoded(x, "bf16") for x in (a, b))
    cells = tensor_memory.product(layout.tcgen05_mma(64, 16), a, b).run().cells[0].view(np.float32)
    for m, n in np.ndindex(64, 16):
        said, (lane, column) = int(answer(m, n)), np.argwhere(cells == 1 + 16 * m + n)[0].tolist()
        expect(
            said == lane << 16 | column,
            f"Element ({m}, {n}) is in lane {lane}, column {column}. Your {said:#x} is lane {said >> 16}, column "
            f"{said & 0xFFFF}.",
        )
    return "A product put all 1,024 sums where you said."


def encode(m: int, n: int, b_is_mn_major: bool) -> int:
    types = 1 << 4 | 1 << 7 | 1 << 10
    return types | b_is_mn_major << 16 | n // 8 << 17 | m // 16 << 24


@exercise(
    "encode-instruction",
    hint="The types take three fields, and each holds 1 here. M counts units of 16, and N units of 8.",
    stub=lambda m, n, b_is_mn_major: n << 17 | m << 24,
    solution=encode,
)
def _encode_instruction(answer: Callable[[int, int, bool], int]) -> str:
    for m, n, transposed in (128, 256, False), (64, 8, False), (128, 40, True):
        right = layout.InstructionDescriptor("f16", m, n, "bf16", "bf16", b_major="MN" if transposed else "K")
        said, bits = int(answer(m, n, transposed)), right.encode()
        wrong = [name for name, (low, width) in right.fields.items() if (said ^ bits) >> low & (1 << width) - 1]
        where = f"These fields differ: {', '.join(wrong)}." if wrong else "A bit outside every field is set."
        expect(said == bits, f"For {m, n, transposed} you give {said:#010x}, and it is {bits:#010x}. {where}")
    return "Those are the bits that `instruction_descriptor<bf16>` gives."


def expected_bytes(n: int) -> int:
    return 2 * (128 + n // 2) * 128


@exercise(
    "pair-bytes",
    hint="Each block loads 128 rows of A, and half of B's rows. A row of a step has 128 bytes. One barrier counts all.",
    stub=lambda n: (128 + n) * 128,
    solution=expected_bytes,
)
def _pair_bytes(answer: Callable[[int], int]) -> str:
    for n in (256, 64, 192):
        said, right = answer(n), 2 * Sm100Config(n, pair=True).design().expected_bytes
        expect(said == right, f"With N = {n}, {right:,} bytes count on the leader's barrier, and not {said:,}.")
    return "With N = 256 that is two thirds of what two lone blocks would load."


def scale_place(row: int, block: int) -> tuple[int, int, int]:
    return row % 32, row // 32, block


@exercise(
    "scale-in-tmem",
    hint="A line of 16 bytes fills four cells of one lane. The line has the rows r, r + 32, r + 64 and r + 96.",
    stub=lambda row, block: (row, 0, block),
    solution=scale_place,
)
def _scale_in_tmem(answer: Callable[[int, int], tuple[int, int, int]]) -> str:
    def copied(scales: np.ndarray) -> np.ndarray:
        tile = formats.tile_scales(scales.astype(np.uint8)).reshape(1, 32, 16)
        return tensor_memory.tile_copy("32x128b.warpx4", tile).run().cells[0, :32, :4].view(np.uint8).reshape(32, 4, 4)

    rows, blocks = map(copied, np.indices((128, 4)))
    for row, block in np.ndindex(128, 4):
        said, found = tuple(answer(row, block)), tuple(np.argwhere((rows == row) & (blocks == block))[0].tolist())
        expect(said == found, f"The copy put scale ({row}, {block}) at {found}, and not at {said}.")
    return "A `tcgen05.cp` put all 512 scales where you said."
