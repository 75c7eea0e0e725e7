import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from workbench.kernels.teaching import host_loops
from workbench.runtime import host

SCALE = """#include <math.h>
#include <stdint.h>
void scale(const float *restrict x, /* out, */ float* y, int32_t n, float factor) {
    for (int i = 0; i < n; i++) y[i] = sqrtf(x[i]) * factor + OFFSET;
}"""


def test_a_function_runs_here_and_after_pickling():
    scale = host.HostFunction(SCALE, "scale", defines={"OFFSET": 1})
    x, y = np.array([1, 4, 9], "f4"), np.zeros(3, "f4")
    pickle.loads(pickle.dumps(scale))(x, y, np.int64(3), 0.5)
    assert list(y) == [1.5, 2, 2.5] and "sqrt" in scale.assembly
    for args, message in [
        ((x, y, 3), "takes 4 arguments"),
        ((x.astype("f8"), y, 3, 1), "array of float32"),
        ((x[::-1], y, 3, 1), "C-contiguous"),
        ((x, np.frombuffer(bytes(12), "f4"), 3, 1), "read-only"),
        ((x, y, 2**31, 1), "cannot hold"),
        ((x, y, 1.5, 1), "cannot hold"),
    ]:
        with pytest.raises(wb.LaunchError, match=message):
            scale(*args)


def test_errors_name_the_line_or_the_symbol():
    with pytest.raises(wb.CompileError, match="OFFSET") as error:
        host.HostFunction(SCALE, "scale")
    assert (error.value.file, error.value.line) == ("host.c", 4)
    with pytest.raises(wb.CompileError, match="undefined symbol: nowhere"):
        host.HostFunction("void nowhere(void); void f(void) { nowhere(); }", "f")()
    with pytest.raises(wb.CompileError, match=r"no function called `g`\. It has: f"):
        host.HostFunction("void f(void) {}", "g")


def test_another_target_and_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "file" / "cache"))
    flags = ["-target", "aarch64-linux-musl", "-O2", "-S"]
    assert b"fmul" in host.compile_c("float square(float x) { return x * x; }", flags)
    out = np.zeros(1, "i4")
    host.HostFunction("void seven(int* out) { *out = 7; }", "seven")(out)
    assert out[0] == 7


CHECKED = """#include <assert.h>
static void check(int n) { assert(n >= 0 && "a count"); }
float fill(float* x, int n, char a, char b, char c, char d, char e, float value) {
  x[0] = value;
  check(n);
  return value + a + b + c + d + e;
}"""


@pytest.mark.parametrize("options", [(), ("-O2",), ("-O3", "-flto"), ("-Os", "-Wall", "-Werror")])
def test_a_failed_assert_ends_the_call_and_not_python(options):
    fill, x = host.HostFunction(CHECKED, "fill", options=options), np.zeros(1, "f4")
    for _ in range(2):
        with pytest.raises(wb.KernelFault, match='fill fails the assertion `n >= 0 && "a count"`') as caught:
            fill(x, -1, 0, 0, 0, 0, 0, 2.5)
        assert (caught.value.kind, caught.value.file, caught.value.line, x[0]) == ("trap", "host.c", 2, 2.5)
        assert pickle.loads(pickle.dumps(fill))(x, 1, 1, 2, 3, 4, -5, 0.5) == 5.5


def test_ndebug_removes_asserts():
    for settings in ({"defines": {"NDEBUG": 1}}, {"options": ["-O2", "-DNDEBUG"]}):
        assert host.HostFunction(CHECKED, "fill", **settings)(np.zeros(1, "f4"), -1, 0, 0, 0, 0, 0, 2) == 2


def test_an_assert_stops_only_the_thread_that_fails_it():
    fill = host.HostFunction(CHECKED, "fill")
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(fill, np.zeros(1, "f4"), n % 2 - 1, 0, 0, 0, 0, 0, n) for n in range(200)]
    assert [isinstance(call.exception(), wb.KernelFault) for call in calls] == [True, False] * 100


def test_other_ways_to_end_the_process():
    source = """#include <assert.h>
    #include <pthread.h>
    #include <stdlib.h>
    static void* work(void* given) { assert(given); return 0; }
    void f(int how) {
      pthread_t worker;
      if (how == 1) abort();
      if (how == 2) exit(3);
      pthread_create(&worker, 0, work, how ? 0 : &how), pthread_join(worker, 0);
    }"""
    f = host.HostFunction(source, "f")
    for how, words in enumerate([r"called `abort\(\)`", r"called `exit\(3\)`", "line 4: f fails the assertion"], 1):
        with pytest.raises(wb.KernelFault, match=words):
            f(how)
        assert f(0) is None


def test_the_overload_that_is_called_is_the_one_that_is_checked():
    source, x = 'void f(double* x) { *x = 1; }\nextern "C" void f(float* x) { *x = 2; }', np.zeros(1, "f4")
    host.HostFunction(source, "f", options=["-x", "c++"])(x)
    assert x[0] == 2


def test_a_second_file_among_the_options_is_read_each_time(tmp_path):
    for value in (7, 8):
        (tmp_path / "other.c").write_text(f"int other(void) {{ return {value}; }}")
        assert host.HostFunction("int other(void);", "other", options=[str(tmp_path / "other.c")])() == value


@pytest.mark.parametrize("tile", [None, 1, 4, 50])
@pytest.mark.parametrize(("n", "pitch"), [(0, 0), (1, 1), (13, 13), (16, 21)])
def test_transposes(n, pitch, tile):
    a, out = np.random.default_rng(0).random((n, pitch), "f4"), np.zeros((n, pitch), "f4")
    assert np.array_equal(host_loops.transpose(a, out, tile), a[:, :n].T) and not out[:, n:].any()
