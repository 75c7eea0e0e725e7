# after: row_major = Layout(
assert row_major(2, 3) == 2 * 8 + 3 * 1

# after: column_major = Layout(
assert column_major.stride == (1, 4)

# after: index = 14
assert layout.idx2crd(14, (4, 8)) == (2, 3)
assert (row_major(14), column_major(14)) == (19, 14)
assert row_major.coords_of(19) == [(2, 3)]
assert [layout.idx2crd(i, (4, 8)) for i in range(5)] == [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1)]

# after: letters = np.array
assert np.array_equal(transposed.numpy(), matrix.numpy().T)
assert np.array_equal(even_columns.numpy(), matrix.numpy()[:, ::2])
assert (even_columns.size, even_columns.cosize) == (12, 23)
assert (broadcast.size, broadcast.cosize) == (24, 6)

# after: tiled = layout.parse
assert tiled(3, 6) == tiled((1, 1), (2, 1)) == 1 * 4 + 1 * 16 + 2 * 1 + 1 * 8 == 30
assert all(tiled(i) == Layout((2, 2, 4, 2), (4, 16, 1, 8))(i) for i in range(32))

assert layout.size(((4, 2), 16)) == 128
puzzle = layout.parse("((4,8),16):((128,16),1)")
assert puzzle.extents == (32, 16)
assert (puzzle(1, 0), puzzle(4, 0)) == (128, 16)

# after: row_stride, column_stride = 8, 1
assert out.tolist() == [row_major(i) for i in range(32)]

# after: where = probes.copy(source, target)
assert np.array_equal(target.numpy(), source.numpy())
assert np.array_equal(target.buffer, np.arange(32).reshape(4, 8).T.ravel())

# after: def gather
assert _.error is None and _.result.caption.startswith("All 32 cells agree")

# after: original = np.arange
assert np.argwhere(result == original).tolist() == [[0, 0], [3, 7]]
assert result.sum() == original.sum()
