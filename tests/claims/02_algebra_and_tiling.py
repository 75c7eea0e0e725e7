# after: picked = layout
assert all(picked(i) == A(B(i)) for i in range(B.size))
assert np.array_equal(picked.offsets(), A.offsets()[::2])
assert (B(1, 0), A(2), A(2, 0)) == (2, 12, 12)

# after: for stored in
for stored in ("(4,6):(1,4)", "(4,6):(8,1)", "((2,2),(3,2)):((3,12),(1,6))"):
    every_offset = layout.parse(stored).offsets()
    assert np.array_equal(layout.composition(stored, B).offsets(), every_offset[::2])
    assert np.array_equal(layout.composition(stored, "<2:2,6:1>").offsets(), every_offset[::2])
assert layout.composition(A, (2, 3)) == layout.composition(A, "<2:1,3:1>")
assert [layout.parse("(6,2):(1,7)")(layout.parse("(3,2):(2,3)")(i)) for i in range(6)] == [0, 2, 4, 3, 5, 8]

# after: starts = layout.complement
assert str(starts) == "(2,3):(1,8)"
assert sorted(both.offsets().ravel()) == list(range(24))

# after: viz.live(viz.divided
assert _.error is None
for tiler, first in (("(2,3)", np.s_[:2, :3]), ("(4,2)", np.s_[:, :2]), ("(1,6)", 0), ("<2:2,3:1>", np.s_[::2, :3])):
    whole, cut = viz.divided(A, tiler).panels
    assert np.array_equal(cut.fields["offset"].values[:, 0, 0], A.offsets()[first].ravel(order="F"))
    assert np.array_equal(np.sort(A.offsets()[whole.fields["tile"].values[..., 0] == 0]), A.offsets()[first].ravel())

# after: layout.explain(
assert layout.logical_divide(A, tile) == layout.composition(A, both)

# after: for name in
shapes = [layout.OPERATIONS[f"{kind}_divide"]("(8,18):(18,1)", (4, 6)).shape for kind in ("logical", "tiled", "flat")]
assert shapes == [((4, 2), (6, 3)), ((4, 6), 2, 3), (4, 6, 2, 3)]
assert layout.zipped_divide(matrix, (4, 6)).shape == ((4, 6), (2, 2))

# after: raked = layout
assert np.array_equal(blocked.offsets()[:2, :2], block.offsets())
assert np.array_equal(raked.offsets()[::2, ::3], block.offsets())

# after: of_block = layout
assert np.array_equal(of_block.numpy(), data.numpy()[4:, :6])
assert np.array_equal(of_thread.numpy(), of_block.numpy()[1::2, 1::3])
assert of_thread.numpy().ravel(order="F").tolist() == [61, 85, 64, 88]

# after: def share_out
assert _.error is None
run = probes.partition("(8,12):(12,1)", "(4,6)", "(2,3):(3,1)")
assert run.copied and np.array_equal(run.predicted, (run.block, run.thread))
assert str(run.work) == "((3,2),(2,2),(2,2)):((1,12),(24,3),(48,6))"
assert [run.work(4, value, 1) for value in range(4)] == [61, 61 + 24, 61 + 3, 61 + 27]

# after: for stride in
touched = [strided_read(1, 32, (out, x, s)).report.counts["global_sectors"] - 4 for s in (1, 2, 4, 8, 64)]
assert touched == [4, 8, 16, 32, 32]

# after: guard=False
assert run.copied
assert (run.visits[1:, :2] == 2).all() and run.outside == 26
