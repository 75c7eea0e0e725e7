# after: box=(8, 32))
assert tensor_map.box_bytes == 8 * 32 * 2

# after: run = read_box(
copied = hopper.load_box(box)
assert np.array_equal(copied.found, copied.predicted) and np.array_equal(out, predicted)
assert out[0, 0] == 1 + 4 * 48 + 8 and np.array_equal(out, matrix[4:12, 8:40])
read_box(1, 128, (out, tensor_map, 16, 8))
assert np.array_equal(out[:4], matrix[16:, 8:40]) and not out[4:].any()

greedy = read_box.edited("full, sizeof(tile)", "full, 2 * sizeof(tile)")
said = repr(viz.diagnose(greedy, 1, 128, (out, tensor_map, 4, 8)))
assert said.startswith("deadlock") and "1,024" in said and "512" in said

# after: viz.explore_box()
assert _.error is None
corner = hopper.load_box(hopper.Box((20, 44), (8, 16), at=(-2, -8)))
assert not corner.found[:2].any() and not corner.found[:, :8].any() and corner.found[2, 8] == 1
narrow = hopper.Box((20, 44), (8, 16), swizzle=128)
padded = hopper.load_box(narrow)
assert np.array_equal(padded.found, padded.predicted) and (narrow.bytes, padded.found.nbytes) == (256, 1024)

# after: def place(
assert np.array_equal(loaded.found.ravel()[place(*np.indices((16, 64)))].ravel(), 1 + np.arange(16 * 64))
assert _.error is None and [row for row in range(16) if place(row, 10) == row * 64 + 10] == [0, 8]

# after: viz.explore_mbarrier(
assert _.error is None
waits = hopper.run_barrier("expect 512, copy, copy, expect 256, copy")
assert waits.found[:, 0].tolist() == [False, False, False, True, True, False]  # a wait for parity 0
assert waits.found[0, 1]  # a wait for parity 1, on the new barrier
assert not hopper.run_barrier("expect 256, copy", arrivals=2).found[-1, 0]

# after: hopper.store_box(
assert np.array_equal(stored.found, stored.predicted)
assert np.flatnonzero(written.any(axis=0))[-1] == 47 and written.sum() == 12 * 24
