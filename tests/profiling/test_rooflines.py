import pytest

from workbench import profiling


def test_roofline_arithmetic():
    def timings(*rows, device="card"):
        return profiling.Timings(
            [profiling.Timing(n, [s], 1, f, b) for n, s, f, b in rows], "graph", {"device": device}, ""
        )

    roof = profiling.Roofline(timings(("memory", 1, None, 2e12), ("bfloat16", 1, 8e14, None)))
    placed = roof.place(timings(("copy", 2e-3, 1e9, 2e9), ("gemm", 4e-3, 8e11, 1e8)))
    assert roof.ridge() == 400 and placed[["limit", "share"]].to_numpy().tolist() == [
        ["memory", 0.5],
        ["arithmetic", 0.25],
    ]
    with pytest.raises(ValueError, match="Measure both on one"):
        roof.place(timings(("copy", 1, 1, 1), device="another"))


def test_the_ceilings_of_this_cpu_are_checked_measurements():
    roof = profiling.ceilings("cpu")
    assert list(roof.peaks) == ["float32", "float64"] and roof.timings.checked == "Results checked"
