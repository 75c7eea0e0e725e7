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


def in_pages(cache, lengths, page_size):
    """The same keys in shuffled pages. What no sequence uses is NaN, and the table's unused entries are -1."""
    table = np.full((len(cache), -(-cache.shape[1] // page_size)), -1, np.int32)
    used = np.arange(table.shape[1]) * page_size < lengths[:, None]
    table[used] = np.random.default_rng(0).permutation(used.sum() + 2)[2:]
    pages = np.full((used.sum() + 2, page_size, 576), np.nan, cache.dtype)
    for sequence, column in np.argwhere(used):
        rows = cache[sequence, column * page_size :][:page_size]
        pages[table[sequence, column], : len(rows)] = rows
    return pages, table


@pytest.mark.parametrize(("page_size", "heads", "shares"), [(64, 128, 2), (128, 16, 3)])
def test_a_paged_cache(place, page_size, heads, shares):
    q, cache, lengths = inputs([270, 0, 128, 5], heads)
    pages, table = in_pages(cache, lengths, page_size)
    *arrays, table = place(q, pages, lengths, np.asfortranarray(table))
    assert_decoded(place.host(kernels.mla_decode(*arrays, page_table=table, shares=shares)), q, cache, lengths)


def test_a_page_outside_the_cache(place):
    q, cache, lengths = inputs([270, 70])
    pages, table = in_pages(cache, lengths, 128)
    table[0, 1] = len(pages)
    with pytest.raises(ValueError, match=r"`page_table\[0, 1\]` is 6, but the cache has 6 pages"):
        kernels.mla_decode(q, pages, lengths, page_table=table)
    arrays = list(place(q, pages, lengths, table))
    result = place.host(kernels.plan_mla_decode(*arrays[:3], page_table=arrays[3], shares=3).run(arrays))
    assert np.isnan(result[0].astype(np.float32)).all()
    assert_decoded(result[1:], q[1:], cache[1:], [70])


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
    arrays[0][:] = 0
    kernels.plan_mla_decode(*arrays, shares=3).run(arrays)
    pieces, row_sums = mla.pieces(arrays[2], 3), arrays[-1][:, 0, 1]
    assert pieces == [(0, 0, 0, 1), (0, 1, 0, 3), (1, 2, 0, 1), (1, 3, 0, 3), (2, 3, 3, 5), (2, 4, 0, 1)]
    for share, sequence, first, end in pieces[3:5]:  # Queries of zeros give each key a weight of 1.
        assert row_sums[share + sequence] == min(64 * (end - first), 270 - 64 * (5 - end))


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
        ({"page_table": np.zeros((2, 1), np.int64)}, TypeError, "`page_table` must be int32"),
        ({"page_table": np.zeros((3, 1), np.int32)}, ValueError, "a row for each of the 2 sequences"),
        ({"page_table": np.zeros((2, 1), np.int32)}, ValueError, "a multiple of 64 keys"),
        ({"shares": 0}, ValueError, "from 1 to 4096"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        kernels.mla_decode(**dict(zip(("q", "cache", "lengths"), inputs([5, 2]), strict=True)) | arguments)
