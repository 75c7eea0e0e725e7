"""`wb.prune`, `wb.compress` and `wb.Sparse`, on the host and by their kernels."""

import dataclasses
import itertools

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16, bits, normal, wide
from workbench import kernels
from workbench.formats import sparsity
from workbench.kernels.ops.sparse import call, metadata
from workbench.kernels.teaching import sparse_probe


def awkward(shape, dtype=BF16):
    """Few different values, so that there are ties, and among them every special one."""
    values = np.array([0, -0.0, 0, 1, -1, 2, -3, 1e-7, np.inf, -np.inf, np.nan])
    return np.random.RandomState(0).choice(values, shape).astype(dtype)


def test_pruning_keeps_the_two_largest_and_of_equals_the_earlier():
    w = [[1, -5, 3, 2, 7, 7, -7, 7, 0, 9], [np.nan, 1, np.inf, 2, 0, 0, 0, 4, 5, 6]]
    expected = [[0, -5, 3, 0, 7, 7, 0, 0, 0, 9], [np.nan, 0, np.inf, 0, 0, 0, 0, 4, 5, 6]]
    assert np.array_equal(wb.prune(w), expected, equal_nan=True)
    assert wb.prune([[3, 3, 4, 0, 0, 1, 5, 0, 2]], pairs=True).tolist() == [[3, 3, 0, 0, 0, 0, 5, 0, 2]]


def test_pruning_agrees_with_a_sort():
    w = normal((700, 400), np.float32)  # more than one piece
    groups = w.reshape(-1, 4).copy()
    np.put_along_axis(groups, np.argsort(abs(groups))[:, :2], 0, axis=1)
    assert np.array_equal(wb.prune(w), groups.reshape(w.shape))
    assert np.array_equal(wb.compress(wb.prune(w).astype(BF16)).dense(), groups.reshape(w.shape).astype(BF16))


@pytest.mark.parametrize("dtype", [BF16, np.float32, np.float64])
def test_the_pruning_kernel_gives_the_hosts_bytes(place, dtype):
    w = awkward((37, 22), dtype)
    assert np.array_equal(bits(place.host(call.prune_by_kernel(place(w).T))), bits(wb.prune(w.T)))


def test_each_pattern_has_its_code():
    w = np.array([[1, 2, 0, 0, 3, 0, 4, 0, 0, 5, 6, 0, 7, 0, 0, 8, 0, 9, 0, 1, 0, 0, 2, 3, 0, 0, 0, 4, 0, 0]], BF16)
    sparse = wb.compress(w)
    assert sparse.codes().tolist() == [[*sparsity.CODES, 0b1100, 0b0100]]
    assert wide(sparse.values[0, :16]).tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 0, 4, 0, 0]
    assert [hex(word) for word in sparse.metadata[0, 0, :5]] == ["0x4444c984", "0x44444ced", *["0x44444444"] * 3]


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu("sm_90a"))])
def test_the_instruction_sees_the_matrix_that_was_compressed(on_gpu):
    w = wb.prune(normal((16, 64)))
    sparse = wb.compress(w)
    seen, where = sparse_probe.seen(sparse.values, sparse.metadata)
    assert np.array_equal(seen, wide(w)) and not (on_gpu and "simulator" in where)


def test_a_matrix_takes_nine_sixteenths_of_its_bytes():
    w = wb.prune(normal((32, 128)))
    assert wb.compress(w).nbytes == w.nbytes * 9 // 16


@pytest.mark.parametrize("shape", [(1, 1), (17, 70), (48, 256)])
def test_compressing_loses_nothing(place, shape):
    w = wb.prune(awkward(shape, np.float16))
    sparse = wb.compress(place(np.ascontiguousarray(w.T)).T)
    assert np.array_equal(place.host(sparse.dense()), w, equal_nan=True)
    assert set(sparse.codes().flat) <= set(sparsity.CODES)


@pytest.mark.parametrize(("name", "block"), [(None, None), ("mxfp8", 64), ("nvfp4", 32)])
@pytest.mark.parametrize("pruned", [True, False])
def test_the_compressing_kernel_gives_the_hosts_bytes(place, name, block, pruned):
    w, pairs = normal((35, 203)) if name else awkward((35, 203)), name == "nvfp4"
    w[: 35 if pruned else 20] = -wb.prune(w[: 35 if pruned else 20], pairs)  # A negative zero is a zero.
    data = wb.quantize(w, name, block=block).data if name else w
    *arrays, faults, first = call.compress_by_kernel(place(data), pairs)
    *expected, expected_faults, expected_first = call.compress_on_host(data, pairs)
    assert faults == expected_faults and (faults == 0) == pruned
    if pruned:
        assert all(np.array_equal(bits(place.host(a)), bits(b)) for a, b in zip(arrays, expected, strict=True))
    else:
        assert first == expected_first >= 20 * data.shape[1]


def test_a_quantised_matrix_comes_back_whole(place):
    w = wb.quantize(wb.prune(normal((19, 131)), pairs=True), "nvfp4", block=32)
    assert np.array_equal(wb.to_host(wb.compress(place(w)).dense()).dequantize(), w.dequantize())


def test_a_matrix_that_is_not_sparse_is_refused_at_its_place(place):
    w = np.zeros((40, 71), BF16)
    w[33, 68:], w[21, 8:12] = 1, [0.5, 0, -2, 3]
    with pytest.raises(kernels.SparsityError, match=r"w\[21, 8:12\] is \[0.5, 0, -2, 3\].* 1 more group has") as caught:
        wb.compress(place(w))
    assert (caught.value.row, caught.value.column) == (21, 8)
    with pytest.raises(ValueError, match=r"w\[3, 68:71\] is \[1, 1, 1\]"):
        wb.compress(place(w)[30:])


def test_the_kernel_that_a_gpu_runs_is_heeded_too(monkeypatch):
    """Unlike NumPy's twin, it returns arrays beside its count of faults."""
    monkeypatch.setattr(call, "compress_on_host", call.compress_by_kernel)
    with pytest.raises(kernels.SparsityError, match=r"w\[0, 0:4\]"):
        wb.compress(np.ones((16, 64), BF16))


def test_exactly_the_patterns_with_three_or_four_are_refused():
    for flags in itertools.product((0, 1), repeat=4):
        if sum(flags) > 2:
            with pytest.raises(kernels.SparsityError):
                wb.compress(np.array([flags], BF16))
        else:
            assert wide(wb.compress(np.array([flags], BF16)).dense()).tolist() == [list(flags)]


def test_four_bit_formats_must_be_sparse_in_pairs():
    w = np.zeros((2, 64), np.float32)
    w[1, 16:24] = [1, 0, 1, 0, 1, 0, 0, 0]
    with pytest.raises(kernels.SparsityError, match=r"w\[1, 16:24\].*pairs=True"):
        wb.compress(wb.quantize(w, "mxfp4", block=64))


def test_bad_input_is_refused_with_its_cause():
    w = wb.prune(normal((16, 64)))
    sparse = wb.compress(w)
    for error, message, attempt in [
        (TypeError, "not float32", lambda: wb.compress(w.astype(np.float32))),
        (ValueError, "3 axes", lambda: wb.compress(w[None])),
        (ValueError, "1 axis", lambda: wb.prune(w[0])),
        (TypeError, "not int32", lambda: wb.prune(np.ones((4, 4), np.int32))),
        (TypeError, "Prune first", lambda: wb.prune(wb.quantize(w, "mxfp8"))),
        (ValueError, "`block=64`", lambda: wb.compress(wb.quantize(w, "mxfp8"))),
        (TypeError, "not mxfp6", lambda: wb.compress(wb.quantize(w, "mxfp6"))),
        (ValueError, r"`values` of shape \(16, 64\)", lambda: dataclasses.replace(sparse, shape=(16, 65))),
        (ValueError, "needs `metadata`", lambda: dataclasses.replace(sparse, metadata=None)),
    ]:
        with pytest.raises(error, match=message):
            attempt()


def test_torch_gets_tensors_back(place):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(64, 24, bias=False, dtype=torch.bfloat16, device="cuda" if place.on_gpu else "cpu")
    w = wb.prune(layer.weight.detach())
    sparse = wb.compress(w)
    assert sparse.values.device == w.device and torch.equal(sparse.dense(), w) and (w != 0).sum() == 24 * 32


def test_the_manuals_formulas_place_every_code():
    r, q = np.indices((16, 16))
    assert np.array_equal(metadata.positions(2), [4 * (r % 8) + q // 4, 16 * (r // 8) + 4 * (q % 4)])
    assert np.array_equal(metadata.positions(1), [4 * (r % 8) + r // 8 + 2 * (q // 8), 4 * (q % 8)])
