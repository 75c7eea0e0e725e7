# after: AXPY = """
assert np.array_equal(y, right_y) and np.allclose(small_c, right_c, atol=1e-2)

# after: short = {
if honest.recorded:
    gaps, replayed = (timings["axpy"].seconds for timings in short.values())
    assert 1.8 < gaps / replayed < 2.2

# after: viz.roofline(
places = roof.place(several)
assert list(places["limit"]) == ["memory", "memory", "arithmetic", "arithmetic"]
assert np.isclose(places["intensity"]["axpy"], 1 / 6)
assert hasty["our GEMM"].tflops > 2 * several["cuBLAS, 4096 cubed"].tflops
if several.recorded:
    assert np.allclose(places["share"], [1, 1, 0.5, 1], atol=0.07)
    assert (
        cached["the same arrays"]["axpy"].seconds < roof.floor(0, 12 << 21) < cached["rotated past L2"]["axpy"].seconds
    )

# after: def at_the_roof(
assert _.error is None
assert "by: memory" in repr(at_the_roof(1)) and "by: arithmetic" in repr(at_the_roof(8192))

# after: viz.heatmap(
assert set(sweep.table["status"]) == {"done", "skipped"}
if honest.recorded:
    (reason,) = sweep.table.query("status == 'skipped'")["reason"]
    assert "shared memory" in reason
    speeds = sweep.table.pivot(index="tile", columns="stages", values="tflops").dropna()
    assert (speeds[5] < speeds[2]).all()

# after: trace.kernels[[
assert trace.kernels["ranges"][0][:2] == ("layer", "multiply")
assert [ranges[1] for ranges in trace.kernels["ranges"]] == ["multiply", "update", "update"]
assert trace.kernels["short_name"].tolist()[::2] == ["gemm", "axpy"]

# after: def draw(
assert _.error is None and all(map(draw, pictures))
paths = swizzled.launch().traffic()
assert paths["L2 to SMs"] > 3 * paths["memory to L2"] and swizzled.figures()["l2_hits"] > 50
if honest.recorded:
    assert swizzled.launch().arithmetic()["bf16 mma"][1] < honest["cuBLAS"].tflops * 1e12
    assert "Few warps fit on an SM" in repr(swizzled)

# after: profiling.compare({"swizzled"
fast, worse = swizzled.figures(), unswizzled.figures()
assert fast["conflict_ratio"] < 1.02
if honest.recorded:
    assert max(fast[unit] for unit in ("tensor", "compute", "l1", "l2", "dram")) < 70
    assert (worse["conflict_ratio"], round(worse["l1"]), round(worse["tensor"])) == (4.5, 94, 17)
    assert worse["l2"] < fast["l2"] and worse["dram"] < fast["dram"]
    assert round(worse["occupancy"]) == round(fast["occupancy"]) == 12
    assert 55 < fast["tensor"] < fast["l2"] < 67
    rise = unswizzled.stalls() / swizzled.stalls()
    assert rise["short_scoreboard"] > rise["long_scoreboard"] > 2

# after: viz.annotate(unswizzled)
lines = unswizzled.lines()
table = lines.wide().droplevel("file")
table["text"] = [lines.sources[lines.rows["file"][0]].split("\n")[line - 1] for line in table.index]
loads = table[table["shared_wavefronts"] > table["ideal_wavefronts"]]
assert loads["text"].str.contains("load_fragment").all()
assert (loads["shared_wavefronts"] == 8 * loads["ideal_wavefronts"]).all()
if honest.recorded:
    assert "mma_m16n8k16" in table["text"][table["samples"].idxmax()]
    copies = unswizzled.instructions().query("sass.str.contains('LDGSTS')")
    assert (copies["shared_wavefronts"] == 8 * copies["instructions"]).all() and "ZFILL" in copies["sass"].iloc[0]

# after: simulated = (
assert np.isclose(simulated, measured, rtol=0.02)

# after: def predicted(
assert _.error is None
conflicted, tiny = predicted(), predicted(256, 128)
assert conflicted.limit == "shared memory" and tiny.limit == "latency" and tiny.tflops < conflicted.tflops

# after: def examine(
assert _.error is None and all(examine(name, view) for name in names for view in ("traffic", "occupancy"))
if honest.recorded:
    assert [case[name].limit() for name in names] == ["L2 cache", "L1 and shared memory", "latency"]
    assert case["similarity"].figures()["sector_ratio"] == 1
    assert "LDS.128" in " ".join(case["similarity"].listing().code.sass)
    plain = case["moving_sum"].figures()
    assert plain["sector_ratio"] == plain["conflict_ratio"] == 1
    assert case["moving_sum"].launch().scarcest == "shared memory"

# after: def by_line(
assert "measured: sectors" in repr(_) and "simulated: sectors" in repr(_) and "predicted: time" in repr(_)
assert "8.0x" in next(row for row in repr(_).split("\n") if "float value" in row).partition("8.0x")[2]
assert "touches 32 sectors" in _.requests(6)[0].caption

# after: by_line("similarity")
assert _.line == 13 and "takes 32 wavefronts" in _.requests(13)[0].caption

# after: by_line("moving_sum")
assert "window[t] =" in exercises.get("moving_sum").stub.split("\n")[_.line - 1]

# after: def before_and_after(
assert _.error is None
for name in names:
    assert mended[name].lines().sources[f"{name}.cu"] == exercises.get(name).solution
    assert not honest.recorded or case[name].figures()["duration"] > 2 * mended[name].figures()["duration"]
