"""Addresses that outlive a launch, and which bytes of an array a pointer may reach."""

import numpy as np
import pytest

import workbench as wb
from workbench.sim.machine.memory.views import View

SOURCE = """
struct Job { const float* from; float* to; int count; };
extern "C" __global__ void keep(float** table, float* x) { *table = x; }
extern "C" __global__ void bump(float** table, float* other) { table[blockIdx.x][threadIdx.x] += 1 + *other; }
extern "C" __global__ void copy(Job job) { if (threadIdx.x < job.count) job.to[threadIdx.x] = job.from[threadIdx.x]; }
extern "C" __global__ void put(float* to, const float* from, int step) { to[threadIdx.x * step] = *from; }
extern "C" __global__ void own(int* x, int set, int get) {
    int first[8], second[8];
    for (int i = 0; i < 8; ++i) first[i] = x[i];
    for (int i = 0; i < set; ++i) second[i] = x[8 + i];
    x[0] = first[get & 15] + second[get >> 4];
}
"""
JOB = np.dtype([("from", "u8"), ("to", "u8"), ("count", "i4")], align=True)
PLACES = [pytest.param(lambda x: x, id="simulator"), pytest.param(wb.to_device, id="gpu", marks=pytest.mark.gpu)]


def run(name, threads, *args, blocks=1, **options):
    wb.Kernel(SOURCE, name)(blocks, threads, args, **options)


def floats(count):
    return np.zeros(count, np.float32)


@pytest.mark.parametrize("place", PLACES)
def test_a_stored_pointer_leads_to_its_own_array_in_the_next_launch(place):
    table, x, other = place(np.zeros(1, np.uint64)), place(floats(4)), place(floats(4))
    run("keep", 1, table, x)
    run("bump", 4, table, other)
    assert wb.to_host(table)[0] == wb.address(x)
    assert wb.to_host(x).tolist() == [1] * 4 and not wb.to_host(other).any()


@pytest.mark.parametrize("place", PLACES)
def test_a_table_built_on_the_host(place):
    rows, alone = place(floats((3, 4))), place(floats(4))
    table = place(np.array([wb.address(rows[2]), wb.address(alone), wb.address(rows[0])], np.uint64))
    run("bump", 4, table, rows[1], blocks=3)
    assert wb.to_host(rows)[:, 3].tolist() == [1, 0, 1] and wb.to_host(alone).all()
    assert wb.address(rows[2]) - wb.address(rows) == 32 and wb.address(rows) % 256 == 0


@pytest.mark.parametrize("place", PLACES)
def test_pointers_in_a_struct(place):
    x, y = place(np.arange(4, dtype=np.float32)), place(floats(4))
    run("copy", 32, np.array((wb.address(x), wb.address(y), 3), JOB), chip=wb.chip(x))
    assert wb.to_host(y).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("kind", ["numpy", "torch", "resized"])
def test_a_pointer_to_an_array_that_has_died_reaches_no_other(kind):
    make = floats if kind == "numpy" else pytest.importorskip("torch").zeros
    table, x = np.zeros(1, np.uint64), make(4)
    run("keep", 1, table, x[:])  # The view dies, and its memory lives.
    run("bump", 4, table, floats(1))
    x = x.resize_(100_000) if kind == "resized" else None
    heirs = [make(4) for _ in range(20)]  # The host gives one of them the same bytes.
    assert table[0] not in map(wb.address, heirs)
    with pytest.raises(wb.KernelFault, match="an array that no longer exists"):
        run("bump", 4, table, heirs[0])
    assert not any(heir.any() for heir in heirs)


def test_an_array_and_its_tensor_have_one_address():
    x = floats(8)
    assert wb.address(x[2:]) == wb.address(pytest.importorskip("torch").from_numpy(x)[2:]) == wb.address(x) + 8


def test_a_table_keeps_its_arrays_bounds_and_refuses_the_hosts_own_address():
    x = floats(8)
    for pointer, reason in ((wb.address(x[:3]), "byte 12 of an array"), (x.ctypes.data, r"wb\.address")):
        with pytest.raises(wb.KernelFault, match=reason):
            run("bump", 4, np.array([pointer], np.uint64), floats(1))


def test_writes_stay_in_the_elements_of_their_own_argument():
    whole, one = floats(16), np.ones(1, np.float32)
    run("put", 8, whole[::2], one, 2)
    assert whole.tolist() == [1, 0] * 8
    frozen = whole[1::2]
    frozen.flags.writeable = False
    for to, other, step, reason in (
        (whole[::2], one, 1, "in a gap between its elements"),
        (whole[::2], whole[1::2], 1, "in a gap between its elements"),
        (whole.reshape(4, 4)[:, :3], one, 1, "Of every 16 bytes it has 12"),
        (frozen, whole[::2], 2, r"args\[0\] .* is read-only"),
        (whole[:4], whole[4:], 1, r"byte 16 of args\[0\]"),
    ):
        with pytest.raises(wb.KernelFault, match=reason) as caught:
            run("put", 8, to, other, step)
        assert caught.value.kind == "out-of-bounds"
    assert whole.tolist() == [1, 0] * 8


def test_a_view_holds_its_own_bytes_and_no_others():
    rng = np.random.default_rng(0)
    for _ in range(200):
        whole = np.zeros((5, 5, 5), np.uint16)
        part = whole[tuple(slice(rng.integers(5), None, rng.choice([1, 1, 2, 3, -1, -2])) for _ in range(3))]
        part[...] = 0xFFFF
        held = View.of(part.transpose(rng.permutation(3)), "", -whole.ctypes.data).holds(np.arange(whole.nbytes), 1)
        assert held.tolist() == (whole.view(np.uint8).ravel() != 0).tolist()


@pytest.mark.parametrize("place", PLACES)
def test_local_arrays(place):
    x = place(np.arange(16, dtype=np.int32))
    run("own", 1, x, 3, 0x27)
    assert wb.to_host(x)[0] == 7 + 10


@pytest.mark.parametrize(
    ("written", "index", "kind", "reason"),
    [
        (8, 0x08, "out-of-bounds", "byte 32 of an array of 32 bytes"),
        (8, -0x10, "out-of-bounds", "byte -4 of an array of 32 bytes"),
        (3, 0x30, "uninitialized", "of its local memory, which nothing has written"),
    ],
)
def test_mistakes_with_local_arrays(written, index, kind, reason):
    with pytest.raises(wb.KernelFault, match=reason) as caught:
        run("own", 1, np.arange(16, dtype=np.int32), written, index)
    assert (caught.value.kind, caught.value.line) == (kind, 11)
