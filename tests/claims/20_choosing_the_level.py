# after: fused_run = runs[-1]
assert (np.abs(c - exact) <= 2**-11 * exact + 1e-3).all()

# after: def compare(
if fused.recorded:
    assert fused.speedup("ours", "Triton") > 1.2 and fused.speedup("Triton", "torch") > 1.05
    assert 0.9 < fused.speedup("torch.compile", "torch") < 1.1
    assert np.isclose(fused.speedup("ours", "torch"), 1.5, atol=0.1)

# after: kernels.transpose(a)
assert np.array_equal(transposed, a.T)
if turned.recorded:
    assert turned.speedup("torch.compile", "torch") > 4 and turned.speedup("ours", "torch.compile") < 1.1
    assert 0.95 < turned.speedup("ours", "Triton") < 1.05

# after: apart, two_kernels =
assert np.array_equal(two_kernels, one_kernel) and apart - together == 4 * 128 * 128

# after: def ceiling(
assert _.error is None
assert round(best_gain(1024, 8e14, 3e12), 1) == 1.5 < best_gain(1024, 16e14, 3e12)

# after: outcome = share
assert round(outcome, 1) == 0.5 and best_gain(4096, 8e14, 3e12) > 1
