# after: chosen = {
assert list(chosen.values()) == ["gemm_sme2", "gemm_sve", "gemm_neon"]
assert all(np.array_equal(plan.c, plans["sme"].c) for plan in plans.values())  # the same bits from each

# after: functions, seen =
assert seen.tolist() == [[0, 128], [1, 512], [2, 128], [3, 512]]
assert all(arm.sve_outside_streaming(plain.library.listing(), function.name) for function in functions)

# after: got = {
assert list(got.values()) == [16, 32, 32, 64, 64, 256, 256, -1]
assert ask_for(64, cpu="sve").value == -1  # no SME

# after: refusals = []
assert "mopa" not in compiled and len(refusals) == 2

# after: sme+fa64
calling = "#include <arm_sme.h>\n__attribute__((noinline)) static void g(volatile int* x) {} {{ *x = 1; }}\n"
calling += "__arm_locally_streaming void f(int* x) {{"
calling += "for (int i = 0; i < 2; i++) g(x), svst1(svwhilelt_b32(0, 1), x, svdup_s32(i)); }}"
for keyword, stays in (("", False), ("__arm_streaming", True), ("__arm_streaming_compatible", True)):
    counts = arm.Library(calling.format(keyword))["f"].count(np.zeros(2, np.int32))
    assert (counts.totals["mode_switches"] <= 2) == stays, counts.totals

# after: found = {}
assert [bool(instructions) for instructions in found.values()] == [False, True]

# after: sme+fa64
assert (x == 2).all()

# after: side = system_call(
assert svcr.tolist() == [3, 2] and kept

# after: forked(row,
assert lengths[0] == lengths[1] and (rows[:, : lengths[0]] == row[: lengths[0]]).all()

# after: def signal_at(
assert _.error is None
for svl in (512, 2048):
    out, report = np.zeros_like(row), np.zeros(4, np.int64)
    interrupted(row, out, report, cpu="sme", svl=svl)
    assert report.tolist() == [0, 16 + (svl // 8) ** 2, row[0], 3] and out[:3].tolist() == [99, 2, 3]

# after: saving =
assert saving.to_numpy().tolist() == [[side, 0, 1, 1], [side, row[0], 0, 1]]

# after: commands = [
if debugger.find():
    assert "{20, 40, 60, 80," in transcript

# after: def features(
assert list(table.columns[table.loc["SME"] == "yes"]) == cpus[1:6] and not table.loc["SVE", "apple_m4"]
