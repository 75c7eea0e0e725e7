# after: shapes = {
floor_seconds, times = roof.floor(flops, nbytes, "float32"), [timing.seconds for timing in recorded]
assert round(max(times) / min(times)) == 7 and round(min(times) / floor_seconds) == 7
assert set(roof.place(recorded, "float32")["limit"]) == {"arithmetic"}
assert all((timing.flops, timing.nbytes) == (flops, nbytes) for timing in recorded)

# after: guess = predicted(32, 8)
from workbench.profiling.model.limits import BUSY

assert guess.limit == "L1" and BUSY == 0.6 and not c.any()

# after: viz.annotate(run
by_line = predicted(2, 64).lines().wide()
loop = by_line.loc[by_line["cycles"].idxmax()]
assert loop["cycles"] > 0.9 * by_line["cycles"].sum() and loop.drop("cycles").idxmax() == "memory queue"
worst = run.report.patterns(_.line)[0]
assert len({int(address) // 128 for address in worst.addresses}) == 16

# after: profiling.Sweep(
assert sweep.table["status"].tolist()[:-1] == ["done"] * 8 and "1,024" in sweep.table["reason"].iloc[-1]

# after: guesses = {
assert sorted(shapes, key=lambda name: guesses[name].seconds) == sorted(shapes, key=lambda name: recorded[name].seconds)

# after: rings = {
from workbench.viz.hopper.pipeline_times import schedule


def overlap(config):
    """The share of the tensor cores' work during which a load is under way."""
    spans = schedule(gemm_configs.predicted(config).timeline).spans
    loads, work = (spans[spans["activity"] == name] for name in ("loading", "multiplying"))
    cycles = np.zeros((2, spans["end"].max()), bool)
    for row, own in zip(cycles, (loads, work), strict=True):
        for start, end in zip(own["start"], own["end"], strict=True):
            row[start:end] = True
    return cycles.all(axis=0).sum() / cycles[1].sum()


assert _.error is None and overlap(rings["stages=1"]) < 0.05 and overlap(rings["stages=3"]) > 0.6

# after: chip.curve(rate)
assert 25 < chip["l1.latency"] < 36 and 240 < chip["l2.latency"] < 300 and 640 < chip["dram.latency"] < 700
assert chip.card["l2_bytes"] == 50 << 20
assert chip.at("l2.latency", 24 << 20) < 300 and 450 < chip.at("l2.latency", 32 << 20) < 600

# after: walked = profiling.predict(
assert on_card["walk"].seconds > 4 * walked.seconds and "Addresses depend on data" in repr(_)
links = np.random.default_rng(0).integers(count, size=count, dtype=np.int32)
assert 0.7 < profiling.predict(lambda: walk(64, 128, (links, out, 64))).seconds / on_card["walk"].seconds < 1.4
del links

# after: gemm_configs.with_recordings()
times = [run["it"].seconds for run in gemm_configs.recorded(_.values["config"], "it")]
assert _.error is None and len(times) == 3 and max(times) > 1.15 * min(times)
