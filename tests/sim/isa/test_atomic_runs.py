"""Many atomics on one address give the bits that they would give one at a time."""

import numpy as np
import pytest

from workbench.sim.isa.memory.atomics import Update
from workbench.sim.ptx.rounding import FORMATS

FLOATS = [("add", kind) for kind in ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2")] + [
    ("max", "f16"),
    ("min", "bf16"),
]
INTEGERS = [(operation, "u32") for operation in ("add", "min", "xor", "inc", "dec", "exch", "cas")] + [("max", "s64")]


@pytest.mark.parametrize(("operation", "kind"), FLOATS + INTEGERS)
@pytest.mark.parametrize("values", ["ordinary", "tiny", "any bits"])
def test_a_run_on_one_address_is_its_turns_in_order(operation, kind, values):
    update, rng, count = Update(operation, kind), np.random.default_rng(0), 80
    number = FORMATS.get(kind.removesuffix("x2"))

    def operand():
        if values == "any bits":
            return rng.integers(0, 256, (count, update.width), np.uint8)
        if number is None:
            return rng.integers(0, 3 if values == "tiny" else 99, (count, 1), f"u{update.width}").view(np.uint8)
        scale = 2.0**number.min_exponent if values == "tiny" else 1
        return number.encode(scale * rng.normal(size=(count, update.width // number.raw.itemsize))).view(np.uint8)

    operands, offsets = [operand() for _ in range(1 + (operation == "cas"))], rng.integers(0, 2, count) * 8
    together, in_turn = np.zeros((2, 16), np.uint8)
    with np.errstate(all="ignore"):
        found = update.apply(together, offsets, operands, kind == "f32")
        for i in range(count):
            old = update.apply(in_turn, offsets[i : i + 1], [x[i : i + 1] for x in operands], kind == "f32")
            assert found[i].tobytes() == old.tobytes()
    assert together.tobytes() == in_turn.tobytes()
