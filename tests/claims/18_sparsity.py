# after: small = wb.compress
assert small.values[0, :4].tolist() == [7, -5, 3, 9]
assert small.codes().tolist() == [[0b10_00, 0b11_01]]

# after: words = sparse.metadata
assert words[5] >> 20 & 0b1111 == sparse.codes()[9, 5]
assert sparse.nbytes == w.nbytes * 9 // 16
for (at_row, group), bits in np.ndenumerate(sparse.codes()):  # the table
    assert words[4 * (at_row % 8) + group // 4] >> 16 * (at_row // 8) + 4 * (group % 4) & 0b1111 == bits

# after: run = sparse_tile(
assert np.array_equal(c, w.astype(np.float32) @ b.astype(np.float32).T)

# after: def recode
assert _.error is None
for bits_of_code in 0b0100, 0b1110:
    edited = sparse.map(np.copy)
    word = edited.metadata[0, 0].view(np.uint32)
    word[5] = int(word[5]) & ~(0b1111 << 20) | bits_of_code << 20
    assert np.array_equal(sparse_probe.seen(edited.values, edited.metadata)[0], edited.dense())
    assert f"saw {edited.dense()[9, 20:24].astype(int).tolist()}" in recode(9, 5, bits_of_code).caption

# after: by_wgmma =
assert abs(by_wgmma - exact).max() < 1e-4 and np.array_equal(by_wgmma, by_mma)

# after: def one_step
assert dense_step == [8, 8 * (16 + 64)]
assert sparse_step == [4, 4 * (16 + 128 + 2)]

# after: def budget
assert _.error is None
assert SparseConfig(tile=(256, 128, 64)).stage_bytes < SparseConfig(tile=(128, 256, 64)).stage_bytes
tall, wide = (float(budget(*tile).text.split()[-1]) for tile in ((256, 128), (128, 256)))
assert tall < wide
from workbench import recordings

h100 = recordings.read("h100")["rates"]
assert round(h100["tma.load_by_box.l2.chip"]["value"] / h100["clock.l2"]["value"] / 132) == 29 < tall

# after: race = result.rows
assert 1 < bench.recorded("sparse").rows["8192x8192x8192"].speedup("ours", "dense cuBLAS") < 1.68
cube = np.empty((8192, 8192), weights.dtype)
cube_w = kernels.Sparse(cube.shape, cube[:, :4096].copy(), np.empty((512, 128, 32), np.int32))
first_launch, second_launch = (step.kernel.label for step in kernels.plan_linear(cube, cube_w).steps)
assert "256x192x" in first_launch and "x192x" not in second_launch

# after: w4 =
assert error < 1e-4

# after: wrong_words =
assert (seen != w)[8:, :16].any() and not (seen != w)[:8, :16].any()
assert np.array_equal(seen.sum(axis=1), w.astype(float).sum(axis=1))
