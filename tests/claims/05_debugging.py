# after: def look
assert _.error is None

# after: snapshot = transpose(
assert (snapshot.array("tile", np.float32) == matrix.ravel()).all()
assert any((register.values == matrix[:, 1]).all() for register in snapshot.registers)

# after: viz.annotate(run)
assert (out == matrix.T).all()

# after: viz.annotate(padded(
before, after = (kernel(1, 256, (out, matrix)).report.counts for kernel in (transpose, padded))
assert (before["shared_wavefronts"], after["shared_wavefronts"], after["ideal_wavefronts"]) == (1056, 64, 64)

# after: viz.assembly(
assert sum("ld.shared" in text for text in _.instructions("PTX", 14)) == 1
assert not transpose.binary.cubin or sum("LDS" in text for text in _.instructions("SASS", 14)) == 1

# after: x, mirrored =
assert np.array_equal(mirrored, x[::-1])

# after: hasty = mirror
said = repr(viz.diagnose(mirror.edited("__syncthreads();", ""), 1, 64, (mirrored, x)))
assert said.startswith("race")
