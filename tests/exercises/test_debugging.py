import nbformat
import pytest

from workbench import exercises, recordings
from workbench.course import lessons
from workbench.exercises import get
from workbench.exercises.debugging import BROKEN

FAULTS = {
    "block_sums": ("out-of-bounds", "x[i]", None),
    "tiled_product": ("race", "a_tile[row][col] =", "sum +="),
    "prefetched_sums": ("race", "sum +=", "cp_async_16"),
    "tma_sums": ("race", "mbarrier_wait", "tma_load"),
    "times_table": ("proxy-fence", "tma_store(", "tile[row][col] ="),
    "pipeline": ("race", "tma_load", "wgmma<f16>"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_each_broken_kernel_faults_at_the_lines_of_its_mistake(name):
    stub, (kind, here, there) = get(name).stub, FAULTS[name]
    fault, lines = exercises.check(name, stub).fault, ["", *stub.split("\n")]
    assert fault.kind == kind and here in lines[fault.line]
    assert there is None or there in lines[fault.other_line]


@pytest.mark.parametrize(
    ("name", "old", "new", "verdict"),
    [
        ("block_sums", "part[t] = x[i];", "if (i < n) part[t] = x[i];", "uninitialized"),
        ("block_sums", "part[t] = x[i];", "part[t] = x[min(i, n - 1)];", "wrong in 1 of its 3 elements"),
        ("tiled_product", "[i][col];", "[i][col]; __syncwarp();", "race"),
        (
            "prefetched_sums",
            "cp_async_wait<1>();",
            "i + 1 < tiles ? cp_async_wait<1>() : cp_async_wait<0>();",
            "Correct",
        ),
        ("tma_sums", "mbarrier_wait(full, 0)", "mbarrier_wait(full, (i + 1) % 2)", "race"),
        ("times_table", "        tma_store(", "fence_proxy_async(); tma_store(", "Correct"),
        ("times_table", "__syncthreads", "fence_proxy_async(); __syncthreads", "Correct"),
        ("pipeline", "mbarrier_arrive(shared_address(&empty[i % 2]));", "", "deadlock"),
    ],
)
def test_tempting_cures_get_the_verdict_that_they_deserve(name, old, new, verdict):
    assert verdict in repr(exercises.check(name, get(name).stub.replace(old, new)))


def test_a_warning_is_not_good_enough():
    lines = "__syncthreads();\n        if (t < half) part[t] += part[t + half];"
    source = get("block_sums").solution.replace(lines, "if (t < half) { __syncthreads(); part[t] += part[t + half]; }")
    verdict = exercises.check("block_sums", source)
    assert not verdict and "skip this one" in verdict.message


def test_avoiding_the_problem_is_not_mending_it():
    source = """__global__ void prefetched_sums(float* sums, const float* x, int tiles) {
        float sum = 0;
        for (int row = 0; row < 4 * tiles; ++row) sum += x[64 * row + threadIdx.x];
        sums[threadIdx.x] = sum;
    }"""
    assert "no longer uses `cp.async" in exercises.check("prefetched_sums", source).message


def test_the_lessons_hold_the_stubs_that_are_tested_here():
    cells = [cell.source for lesson in lessons.shipped() for cell in nbformat.read(lesson.path, 4).cells]
    assert [name for name in BROKEN if f"%%cuda\n{get(name).stub.strip()}" not in cells] == []


def test_on_the_recorded_h100_every_mended_kernel_was_always_right():
    recording = recordings.read("broken_kernels")
    mended = {name: right["mended"] for name, right in recording["right"].items()}
    assert mended == dict.fromkeys(BROKEN, recording["launches"])


def test_boxes_with_their_coordinates_exchanged_point_at_the_coordinates():
    exercise = exercises.get("doubled")
    verdict = exercise.check(exercise.solution.replace("column, row", "row, column"))
    assert not verdict and "TMA takes the column first" in verdict.message
