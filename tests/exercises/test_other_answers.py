"""Right answers that are not the solutions. A file in answers/ has the code for each of a stub's holes.

Its first line may give some of the stub's constants other values.
"""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

import workbench as wb
from workbench import exercises
from workbench.exercises.writing.assignments import Assignment
from workbench.exercises.writing.sources import HOLE

ANSWERS = {path.stem: path for path in sorted(Path(__file__).with_name("answers").iterdir())}


def filled(name):
    source, text = exercises.get(name).stub, ANSWERS[name].read_text()
    for constant, value in re.findall(r"([A-Z_]+) = (\d+)", text.partition("\n")[0]):
        source, count = re.subn(rf"\b{constant} = \d+", f"{constant} = {value}", source)
        assert count == 1
    first, *rest = source.split(HOLE)
    return first + "".join(code + after for code, after in zip(text.split("// ----\n"), rest, strict=True))


def untimed(name):
    return replace(exercises.get(name), race=None)


def test_every_kernel_to_write_has_one():
    names = {name for name in exercises.names() if isinstance(exercises.get(name), Assignment)}
    assert names - set(ANSWERS) == {"fast_gemm"}


@pytest.mark.filterwarnings("ignore::workbench.runtime.errors.PerformanceWarning")
@pytest.mark.parametrize("name", ANSWERS)
def test_another_right_answer_passes(name):
    verdict = untimed(name).check(filled(name))
    assert verdict, verdict.message


def plain_launch(kernel, c, a, b, sms):
    maps = wb.TensorMap(a, (128, 64), swizzle=128), wb.TensorMap(b, (256, 64), swizzle=128)
    grid = math.ceil(len(a) / 128), math.ceil(len(b) / 256)
    kernel(grid, 256, (c, *maps, *c.shape, a.shape[1]), shared_mem=kernel.constants("SHARED_BYTES")[0])


def test_the_last_gemm_may_have_any_parameters_and_launch():
    assert untimed("fast_gemm").check(exercises.get("ring").solution.replace("\nring(", "\nfast_gemm("), plain_launch)


@pytest.mark.parametrize(
    ("name", "earlier", "launch", "told"),
    [
        ("ring", "k_loop", None, "only 0% of its tensor-core instructions"),
        ("producer_consumers", "ring", None, "warp 0 both loads and multiplies"),
        ("persistent", "producer_consumers", "producer_consumers", "launches 6 blocks on a chip with 2 SMs"),
        ("multicast", "persistent", "persistent", "no load lands in more than one block"),
        ("tma_epilogue", "persistent", "persistent", "TMA stores 0 bytes"),
        ("staged_gemm", "mma_gemm", None, "`cp.async` loads 0 bytes"),
        ("k_loop", "mma_gemm", "mma_gemm", "`wgmma` on bf16 inputs did 0 operations"),
    ],
)
def test_an_earlier_kernel_is_right_but_lacks_the_technique(name, earlier, launch, told):
    judge = exercises.get(earlier).judge
    kernel, count = judge.kernel(exercises.get(earlier).solution), judge.launch.__code__.co_argcount
    verdict = untimed(name).check(kernel, launch and (lambda *args: judge.launch(*args[:count])))
    assert verdict.message.startswith("The results are right, but") and told in verdict.message


def test_a_launch_must_launch_and_its_errors_are_named():
    def broken(kernel, out, x):
        kernel(1, 32, (out, x, x.rows, x.columns))

    exercise = untimed("tiled_transpose")
    assert (
        "launched no kernel" in exercise.check(exercise.solution, lambda _, out, x: out.__setitem__(..., x.T)).message
    )
    assert "AttributeError at `kernel(1, 32," in exercise.check(exercise.solution, broken).message
    assert "no integer constant `TILE`" in exercise.check(exercise.solution.replace("TILE", "SIDE")).message


def test_a_launch_cannot_turn_the_checks_off():
    exercise = untimed("tiled_transpose")

    def launch(kernel, out, x):
        kernel((2, 2), 256, (out, x, 64, 64), checks=False, allow="race")

    assert exercise.check(exercise.solution.replace("__syncthreads();", ""), launch).fault.kind == "race"
