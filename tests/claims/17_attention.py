# after: def exact(
assert error.max() < 2e-3
with np.errstate(over="ignore"):
    assert np.isinf(np.exp(np.float32(89)))

# after: step_flops =
assert counts["flops"] == 10 * 2 * (2 * 128 * 128 * 64)
assert counts["global_write_bytes"] == out.nbytes  # O, and nothing of S or P

# after: viz.explore_handover(
scores, weights = _.result.panels
assert (scores["lane"] == weights["lane"]).all()
assert (scores["register"] // 2 == weights["register"]).all()
assert (scores["register"] // 2 % 2 == np.arange(16)[:, None] // 8).all()
assert (scores["lane"] // 4 == np.arange(16)[:, None] % 8).all()
assert [viz.handover(element).panels[1].marked.mean() for element in ("tf32", "e4m3")] == [0.75, 0.75]

# after: run = few_keys(
assert np.abs(o - exact(*few)).max() < 1e-2
few_keys.edited("row_sum[r] += __shfl_xor_sync(~0u, row_sum[r], d)", "")(1, 128, (o, *maps))
assert np.abs(o - exact(*few)).max() > 1

# after: example = [
assert _.error is None and list(_.controls) == ["step"]

# after: tnspB
assert not any("LDS" in line for line in lines)  # no thread ever loads from shared memory

# after: viz.explore_softmax(example, values)
powers = 2.0 ** np.array(example)
for headroom, moves in ((0, [0, 3, 1]), (8, [0, 0, 1])):
    steps = [viz.softmax_step(example, step, headroom, values).panels for step in range(4)]
    weights, kept, result = (steps[-1][i] for i in (1, 2, 4))
    assert np.allclose(weights["weight"] / kept["value"][:, 2:], powers / powers.sum(axis=1, keepdims=True))
    assert np.allclose(result["value"][:, 1], powers @ values / powers.sum(axis=1))
    assert sum(panels[2].marked[:, 0] for panels in steps[1:]).tolist() == moves

# after: loud_q, loud_k =
assert logits.max(axis=1).min() > 1e9 and right.all()

# after: viz.explore_attention_budget(
view = _
for dim, q_in_registers, fits in ((128, False, False), (64, True, False), (64, False, True)):
    view.set(dim=dim, queries=192, q_in_registers=q_in_registers)
    assert (view.error is None) == fits

# after: on_noise, where =
assert on_noise["largest error"] == on_noise["without rescaling"] < 2e-3

# after: on_a_match, where =
assert on_a_match["largest error"] < 2e-3 and on_a_match["without rescaling"] > 1

# after: viz.mla_shares(
assert _.error is None and round(16 * 2 * (576 + 512) / (2 * 576)) == 30

# after: decoded =
assert error.max() < 2e-3 and len(runs) == 2

# after: "attention-steps"
if speeds.recorded:
    assert speeds.speedup("two consumers", "one consumer") > 1.3
    assert speeds.speedup("Q in registers", "cuDNN") > 1.05
    assert (
        min(speeds.speedup("row max beside P V", "two consumers"), speeds.speedup("headroom", "row max beside P V"))
        > 1.03
    )
    assert 0.98 < speeds.speedup("ping-pong", "Q in registers") < 1.02
    assert 0.98 < speeds.speedup("three consumers", "ping-pong") < 1.03 and speeds["FlashAttention-3"]

# after: forward, decode =
assert (forward.table.speedup > 0.95).all() and (decode.table.share > 0.8).all()
