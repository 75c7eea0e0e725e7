import pytest

from workbench.profiling.teaching import gemm_configs


@pytest.mark.parametrize("name", gemm_configs.RACES)
def test_without_a_gpu_a_race_is_a_labelled_recording_of_the_same_contenders(name, monkeypatch):
    monkeypatch.setattr(gemm_configs, "can_race", lambda: False)
    timings = gemm_configs.race(name)
    assert timings.where.startswith("Recorded on NVIDIA H100")
    assert [timing.name for timing in timings] == [*gemm_configs.RACES[name], "cuBLAS"]
