import numpy as np
import pytest

import workbench as wb
from tests.kernels.softmax import assert_attention, by_torch
from tests.kernels.support import BF16, bits, normal, wide
from workbench import kernels
from workbench.kernels.ops.attention import mla


def inputs(lengths, heads=16, dtype=BF16, spare=3):
    """The cache holds NaN past each length."""
    q, cache = normal((len(lengths), heads, 576), dtype, 1), normal((len(lengths), max(lengths) + spare, 576), dtype, 2)
    for rows, length in zip(cache, lengths, strict=True):
        rows[length:] = np.nan
    return q, cache, np.array(lengths, np.int32)


def assert_decoded(result, q, cache, lengths, scale=None):
    assert (result.shape, result.dtype) == ((*q.shape[:2], 512), q.dtype)
    for row, heads, rows, length in zip(result, q, cache, lengths, strict=True):
        if length:
            keys = rows[None, None, :length]
            assert_attention(row[None, None], heads[None, None], keys, keys[..., :512], scale=scale)
        else:
            assert not bits(row).any()


def check(place, q, cache, lengths, **options):
    result = place.host(kernels.mla_decode(*place(q, cache, lengths), **options))
    assert_decoded(result, q, cache, lengths, options.get("scale"))


@pytest.mark.parametrize("shares", [None, 1, 3])
def test_ragged_lengths_however_they_are_split(place, shares):
    check(place, *inputs([0, 130, 0, 64, 270, 1, 0]), shares=shares)


@pytest.mark.parametrize("shares", [1, 5])
def test_scores_of_minus_infinity_get_no_weight_as_in_torch(place, shares):
    """Whole steps, whole shares, and in the last sequence every key."""
    q, cache, lengths = inputs([300, 300, 130], heads=2)
    q[..., -1] = 1
    cache[0, :200, -1] = cache[1, 100:, -1] = cache[2, :, -1] = -np.inf
    result = wide(place.host(kernels.mla_decode(*place(q, cache, lengths), shares=shares)))
    for row, heads, keys, length in zip(result, q, cache, lengths, strict=True):
        exact = by_torch(heads[None], keys[None, :length], keys[None, :length, :512])[0]
        np.testing.assert_allclose(row, exact, rtol=2**-7, atol=0.01, equal_nan=False)


@pytest.mark.parametrize(("heads", "dtype"), [(1, BF16), (70, np.float16)])
def test_any_number_of_heads(place, heads, dtype):
    check(place, *inputs([129, 5], heads, dtype), scale=0.1)


def test_a_share_that_starts_past_32_sequences(place):
    check(place, *inputs([0] * 30 + [3, 0, 70] + [0] * 32 + [65, 2]), shares=3)


def test_large_logits(place):
    q, cache, lengths = inputs([200], dtype=np.float16)
    check(place, q * 5000, cache * 5000, lengths, shares=2)


def test_strided_arrays_and_a_list_of_lengths(place):
    q, cache, lengths = inputs([70, 9])
    wide_q, by_position = place(np.repeat(q, 2, axis=2), np.ascontiguousarray(cache.swapaxes(0, 1)))
    for given in (place(np.repeat(lengths, 2).astype(np.int64))[::2], [70, 9]):
        result = kernels.mla_decode(wide_q[..., ::2], by_position.swapaxes(0, 1), given)
        assert_decoded(place.host(result), q, cache, lengths)


@pytest.mark.parametrize("spare", [0, 3])
def test_no_keys_at_all(place, spare):
    check(place, *inputs([0, 0], spare=spare))


def test_an_empty_batch():
    assert kernels.mla_decode(np.zeros((0, 16, 576), BF16), np.zeros((0, 9, 576), BF16), []).shape == (0, 16, 512)


def test_a_length_outside_the_cache_gives_nan_if_only_the_kernel_sees_it(place):
    q, cache, _ = inputs([20, 20, 20])
    arrays = place(q, cache, np.array([-1, 20, 2**32 + 5]))
    result = place.host(kernels.plan_mla_decode(*arrays).run(list(arrays)))
    assert np.isnan(result[::2].astype(np.float32)).all()
    assert_decoded(result[1:2], q[1:2], cache[1:2], [20])


def test_the_python_twin_cuts_as_the_kernel_does():
    arrays = list(inputs([0, 130, 64, 270, 1]))
    kernels.plan_mla_decode(*arrays, shares=3).run(arrays)
    pieces, spans = mla.pieces(arrays[2], 3), arrays[-1]
    assert pieces == [(0, 1, 0, 3), (0, 2, 0, 1), (1, 3, 0, 4), (2, 3, 4, 5), (2, 4, 0, 1)]
    for sequence in range(1, 5):
        shares = [share for share, own, *_ in pieces if own == sequence]
        assert tuple(spans[sequence]) == (shares[0] + sequence, len(shares))


def test_the_kernel_neither_spills_nor_serialises():
    kernel = kernels.plan_mla_decode(*inputs([5])).kernel
    assert not kernel.notes and not kernel.resources.spill_store_bytes


@pytest.mark.large
@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("lengths", [[9000], [3000, *range(0, 400, 37)]])
def test_a_whole_gpu_gives_the_same_bits_every_time(lengths):
    host = inputs(lengths)
    arrays = wb.to_device(*host, arch="sm_90a")
    first, *others = (wb.to_host(x) for x in [kernels.mla_decode(*arrays) for _ in range(4)])
    assert all(np.array_equal(bits(first), bits(other)) for other in others)
    assert_decoded(first, *host)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"lengths": np.array([5, 9])}, ValueError, r"`lengths\[1\]` is 9, but the cache holds from 0 to 8"),
        ({"lengths": [-1, 2]}, ValueError, r"`lengths\[0\]` is -1"),
        ({"lengths": [1.5, 2]}, TypeError, "int32 or int64"),
        ({"lengths": [1]}, ValueError, "one entry a sequence"),
        ({"q": np.zeros((2, 16, 512), BF16)}, ValueError, "576 elements"),
        ({"q": np.zeros((2, 1, 16, 576), BF16)}, ValueError, r"\(batch, heads, 576\)"),
        ({"q": np.zeros((2, 16, 576), np.float16)}, TypeError, "one type"),
        ({"shares": 0}, ValueError, "from 1 to 4096"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        kernels.mla_decode(**dict(zip(("q", "cache", "lengths"), inputs([5, 2]), strict=True)) | arguments)
