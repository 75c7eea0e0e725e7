import numpy as np
import pytest

import workbench as wb
from tests.kernels import cost_sweeps
from tests.kernels.softmax import assert_attention
from tests.kernels.support import BF16, bits, normal
from workbench import kernels
from workbench.kernels.ops.attention import share_choice
from workbench.runtime import H100


def inputs(lengths, heads=(8, 2), queries=1, dim=128, dtype=BF16, spare=3):
    """The caches hold NaN past each length, and are stored (batch, length, heads, dim)."""
    q = normal((len(lengths), queries, heads[0], dim), dtype, 1)
    k, v = (normal((len(lengths), max(lengths) + spare, heads[1], dim), dtype, seed) for seed in (2, 3))
    for sequence, length in enumerate(lengths):
        k[sequence, length:] = v[sequence, length:] = np.nan
    return *(x.swapaxes(1, 2) for x in (q, k, v)), np.array(lengths, np.int32)


def assert_attended(result, q, k, v, lengths, causal=False):
    assert (result.shape, result.dtype) == (q.shape, q.dtype)
    for sequence, query in np.ndindex(len(q), q.shape[2]):
        seen = lengths[sequence] - causal * (q.shape[2] - 1 - query)
        own, row = np.s_[sequence, None, :, query, None], np.s_[sequence, None, :, :seen]
        if seen > 0:
            assert_attention(result[own], q[own], k[row], v[row])
        else:
            assert not result[own].astype(np.float32).any()


def check(place, q, k, v, lengths, causal=False):
    *arrays, given = place(q, k, v, lengths)
    assert_attended(place.host(kernels.attention(*arrays, causal, lengths=given)), q, k, v, lengths, causal)


@pytest.mark.parametrize(
    ("lengths", "heads", "queries", "dim", "dtype", "causal"),
    [
        ([0, 130, 64, 1], (6, 2), 1, 128, BF16, False),
        ([260, 2, 131], (7, 1), 13, 56, np.float16, True),  # two consumers, and queries that see no key
        ([70, 33], (5, 1), 16, 200, BF16, True),
        ([140], (3, 1), 9, 72, BF16, True),  # 8 rows a warp, in all four warps
        ([150], (3, 1), 140, 64, BF16, True),  # neither the heads nor the queries fit one tile
    ],
)
def test_each_sequence_sees_its_own_keys(place, lengths, heads, queries, dim, dtype, causal):
    check(place, *inputs(lengths, heads, queries, dim, dtype), causal)


def test_a_share_of_several_sequences_laps_the_ring(place):
    """So many heads leave room for only two shares."""
    check(place, *inputs([200, 3, 70, 130, 0], (45, 45), dim=8))


def test_few_queries_without_lengths_split_their_keys_too(place):
    q, k, v, _ = inputs([300, 300], queries=3, spare=0)
    arrays = place(q, k, v)
    assert [step.kernel.name for step in kernels.plan_attention(*arrays).steps] == ["few_queries", "merge_parts"]
    assert_attention(place.host(kernels.attention(*arrays)), q, k, v)


def test_a_length_outside_the_cache(place):
    q, k, v, _ = inputs([20, 20, 20])
    *arrays, lengths = place(q, k, v, np.array([-1, 20, 24], np.int32))
    with pytest.raises(ValueError, match=r"`lengths\[1\]` is 24, but the cache holds from 0 to 23"):
        kernels.attention(*arrays, lengths=[3, 24, 5])
    result = place.host(kernels.plan_attention(*arrays, lengths=lengths).run([*arrays, lengths]))
    assert np.isnan(result[::2].astype(np.float32)).all()
    assert_attended(result[1:2], q[1:2], k[1:2], v[1:2], [20])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"lengths": [1]}, ValueError, r"one entry a sequence, so its shape is \(2,\)"),
        ({"lengths": np.array([1.0, 2.0])}, TypeError, "int32 or int64"),
        ({"lengths": [1, 2], "config": kernels.AttentionConfig()}, ValueError, "takes no `config`"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        kernels.attention(*inputs([5, 2])[:3], **options)


@pytest.mark.parametrize(("heads", "dim"), [((5, 1), 128), ((5, 1), 200)])
def test_the_kernel_neither_spills_nor_serialises(heads, dim):
    *arrays, lengths = inputs([70], heads, 16, dim)
    kernel = kernels.plan_attention(*arrays, True, lengths=lengths).kernel
    assert not kernel.notes and not kernel.resources.spill_store_bytes


@pytest.mark.large
@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("lengths", [[9000], [3000, *range(0, 1500, 37)]])
def test_a_whole_gpu_gives_the_same_bits_every_time(lengths):
    host = inputs(lengths, queries=3)
    *arrays, given = wb.to_device(*host, arch="sm_90a")
    first, *others = (wb.to_host(x) for x in [kernels.attention(*arrays, True, lengths=given) for _ in range(4)])
    assert all(np.array_equal(bits(first), bits(other)) for other in others)
    assert_attended(first, *host, True)


def test_the_cost_model_chooses_a_good_number_of_shares():
    """For MLA too. The sweep's caches are not full, so its times are no test of the estimates themselves."""

    def estimate(task, configs):
        shares = np.array([config["shares"] for config in configs], float)
        return share_choice.estimate(share_choice.Task(**task), shares, H100.sm_count)

    losses = cost_sweeps.score("decoding", dict, estimate).losses
    assert cost_sweeps.geometric_mean(losses) < 1.035 and losses.max() < 1.15
