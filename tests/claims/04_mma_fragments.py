# after: lane, value = 6, 3
assert atom.name == "SM80_16x8x16_F32F16F16F32_TN"
assert str(atom.a) == "((4,8),(2,2,2)):((32,1),(16,8,128))"
assert atom.a(6, 3) == 9 + 16 * 5
assert atom.owners("A", 9, 5) == [(6, 3)]
assert atom.b(6, 3) == 1 + 8 * 13
registers = {name: atom.tv(name).extents[1] // atom.values_per_register(name) for name in "ABC"}
assert registers == {"A": 4, "B": 2, "C": 4}

# The table of registers.
assert [atom.owners("A", *corner) for corner in ((0, 0), (8, 0), (0, 8), (8, 8))] == [[(0, v)] for v in (0, 2, 4, 6)]
assert [atom.b(0, v) for v in (0, 2)] == [0, 8 * 8]
assert [atom.owners("C", *at) for at in ((0, 0), (0, 1), (8, 0), (8, 1))] == [[(0, v)] for v in range(4)]

# after: run = one_product(
assert np.array_equal(c, a @ b.T)

# after: probes.run_mma(
assert lit == [atom.owners("C", 9, column)[0] for column in range(8)]

# after: def measure
assert _.error is None
assert probes.mma(instructions["tf32"]).agrees_with(layout.atom(instructions["tf32"]))
assert [layout.atom(instructions[kind]).values_per_register("A") for kind in ("tf32", "f16", "int8")] == [1, 2, 4]

# after: run = probes.ldmatrix()
assert len(set(run.generic - run.shared)) == 1 and run.shared.max() < 2**18

# after: def load
assert _.error is None and _.result.caption.startswith("All 128 cells agree")
for matrices in (1, 2, 4):
    for trans in (False, True):
        assert load(matrices, trans, pitch=72).caption.startswith(f"All {64 * matrices} cells agree")
assert probes.ldmatrix(1).held[5].tolist() == [10, 11]  # row 1, columns 2 and 3
assert probes.ldmatrix(1, trans=True).held[5].tolist() == [17, 25]  # column 1, rows 2 and 3

# after: mma = layout.tiled_mma
assert mma.owners("C", 9, 5) == [(6, 3)]
assert mma.owners("A", 9, 5) == [(6, 3), (70, 3)]

# after: def warps
assert _.error is None
run = probes.warp_tile(2, 2)
assert run.agrees_with(mma) and run.error < 1e-5

# after: by_cute, by_hand =
assert by_cute.agrees_with(mma)
assert np.array_equal(by_cute.d, by_hand.d)

# after: wrong = probes.ldmatrix
rows, columns = atom.coords("A")
assert np.array_equal(right.held, 16 * rows + columns)
assert wrong.held.max() == 7
