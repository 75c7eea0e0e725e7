# after: run = small_layer(
assert np.array_equal(out, layer(small_a, small_b, small_bias, 8)) and out.any()

# after: "elements that agree with NumPy"
assert right == y.size and len(runs) == 1

# after: kernels_run =
assert np.array_equal(fused, unfused)
assert one["global_write_bytes"] == fused.size
assert first["global_write_bytes"] + second["global_write_bytes"] == 3 * fused.size
assert second["global_read_bytes"] >= 2 * fused.size
assert round(4 / 3e12 * 790e12 / 2, -2) == 500

# after: as_fp8 =
assert as_int8.tolist() == [0, 2, 2, -2, 17, 127, 127, -128]
assert as_fp8.tolist() == [0.5, 1.5, 2.5, -2.5, 16, 128, 288, -448]

# after: def expected(
assert np.abs(y - wanted).max() < 1e-5 and error < 1e-5
growing = mine.replace("5.0f * tanhf(x / 5.0f)", "expf(x)")
y = wb.to_host(kernels.gemm(a, b, out_dtype=np.float32, config=config, c=c, epilogue=growing))
assert np.abs(y - (np.exp(exact) + c_host)).max() / np.abs(y).max() < 1e-5

# after: def custom(
assert _.error is None and config.accumulators == 64

# after: split_k=2
assert np.array_equal(y, np.maximum(exact, 0)) and len(runs) == 2

# after: by store instruction
assert (store == 0).sum(axis=1).tolist() == [8] * 8 + [0] * 8
assert store[::8, :16:8].tolist() == [[0, 2], [1, 3]]  # the table of stmatrix's registers

# after: run = send_tile(
assert np.array_equal(sent.ravel(), np.arange(512)) and counts["shared_wavefronts"] == counts["ideal_wavefronts"]
plain = np.zeros_like(sent)
slower = send_tile.edited("SWIZZLE = 64", "SWIZZLE = 0")(1, 32, (wb.TensorMap(plain, (16, 32)),)).report.counts
assert np.array_equal(plain, sent) and slower["shared_wavefronts"] == 4 * counts["shared_wavefronts"]

# after: direct, staged =
assert np.array_equal(*results)
assert direct["global_sectors"] == 2 * direct["ideal_sectors"] == 2 * results[0].nbytes // 32
assert staged["shared_wavefronts"] == staged["ideal_wavefronts"]

# after: reloaded, kept =
assert np.array_equal(*results)
assert (reloaded, kept) == (tall.nbytes + 4 * square.nbytes, tall.nbytes + square.nbytes)

# after: by_cast =
assert 0.005 < wrapped.mean() < 0.02 and (good * bad <= 0)[wrapped].all()
assert 0.45 < (good != bad).mean() < 0.55 and (np.abs(bad) <= np.abs(good))[~wrapped].all()

# after: exercises.spec("fast_gemm")
# The advice on zeroing. CUDA's compilers differ in where they move it, so only the cure is certain.
cured = wb.Kernel(
    exercises.get("producer_consumers").solution, "producer_consumers", "sm_90a", include_dirs=[kernels.INCLUDE]
)
assert not cured.notes and not cured.resources.spill_store_bytes
