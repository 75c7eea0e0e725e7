"""Deadlocks, endless loops, and the waits that only look like them."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import check, clean, launch
from workbench import sim


def test_a_deadlock_says_who_waits_on_what():
    body = """
    u32 full = new_barrier(barriers, RIGHT(32) BROKEN(33));
    if (t < 32) mbarrier_arrive(full);
    if (t >= 96) return;
    if (t >= 64) mbarrier_wait(full, 0);  // here
    __syncthreads();  // there
    """
    _, fault = check(
        body,
        "deadlock",
        "threads 64-95 of block 0 wait for a phase of parity 0",
        "is in phase 0 (parity 0), with 32 of 33 arrivals",
        "threads 0-63 of block 0 wait for barrier 0: 64 of 96 threads have arrived",
        "Already exited: threads 96-127",
        blocks=3,
    )
    assert fault.thread == (64, 0, 0) and fault.address == 1024
    copy = pickle.loads(pickle.dumps(fault))
    assert (str(copy), copy.kind, copy.line) == (str(fault), fault.kind, fault.line)


def test_a_shuffle_under_a_branch_is_named_though_the_warp_sticks_at_a_later_one():
    source = """__device__ int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
    __global__ void k(int* out) {
        if (threadIdx.x == 0) out[32] = warp_index();
        out[threadIdx.x] = warp_index();
        __syncthreads();
    }"""
    with pytest.raises(wb.KernelFault, match=r"thread 0 at line 1 \(called from line 3\) with threads 1-31") as caught:
        wb.Kernel(source, "k", "sm_90a")(1, 32, (np.zeros(33, np.int32),))
    assert caught.value.kind == "deadlock" and "move it out of any branch" in caught.value.cure


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("named_barrier_sync(1, RIGHT(128) BROKEN(160));  // here", "128 of 160"),
        (
            "if (RIGHT(1) BROKEN(t != 3)) out[t] = __shfl_sync(~0u, t, 0);  // here\n__syncthreads();",
            "lanes of mask 0xffffffff",
        ),
        ("RIGHT(if (t == 99) atomicExch(out, 1);)\nwhile (*(volatile float*)out == 0);  // here", "a change in memory"),
        (
            "u32 b = new_barrier(barriers, 128), done = 0; RIGHT(mbarrier_arrive(b);)\n"
            'while (!done) PTX("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; '
            'selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(b));  // here',
            "0 of 128 arrivals",
        ),
        (
            "u32 b = new_barrier(barriers, 128), done = 0; RIGHT(mbarrier_arrive(b);)\n"
            'for (int i = 0; !done; ++i) { if (i == 100) __trap(); PTX("{ .reg .pred p; '
            'mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(b)); '
            "}  // here",
            "0 of 128 arrivals",
        ),
    ],
    ids=["barrier count", "shuffle", "spin", "test_wait", "watchdog"],
)
def test_deadlocks(body, phrase):
    check(body, "deadlock", phrase)


def test_a_cluster_barrier_that_one_block_misses():
    body = """
    if (RIGHT(1) BROKEN(blockIdx.x == 0)) cluster_sync();  // here
    else named_barrier_sync(1, 256);
    """
    check(body, "deadlock", "128 of 256 threads", "of block 1", blocks=2, cluster=(2,))


def test_bytes_counted_by_hand_and_a_thread_that_drops_out():
    body = """
    u32 b = new_barrier(barriers, 128);
    if (t == 0) PTX("mbarrier.expect_tx.shared.b64 [%0], 48;" :: "r"(b));
    if (t < RIGHT(3) BROKEN(2)) PTX("mbarrier.complete_tx.shared.b64 [%0], 16;" :: "r"(b));
    if (t == 127) { PTX("mbarrier.arrive_drop.shared.b64 _, [%0];" :: "r"(b)); return; }
    mbarrier_arrive(b), mbarrier_wait(b, 0);  // here
    mbarrier_arrive(b), mbarrier_wait(b, 1);
    """
    check(body, "deadlock", "expects 48 bytes and has been sent 32")


def test_try_wait_gives_up_when_nothing_else_can_run():
    body = """
    u32 b = new_barrier(barriers, 128), done;
    PTX("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(done)
        : "r"(b));
    __syncthreads(), mbarrier_arrive(b), mbarrier_wait(b, 0);
    out[t] = 5 + done;
    """
    assert (clean(body)[:128] == 5).all()


def test_a_long_loop_of_volatile_loads_is_no_deadlock():
    assert clean("float s = 0; for (int i = 0; i < 1000; ++i) s += ((volatile float*)in)[1]; out[t] = s;")[0] == 1000


def test_blocks_may_wait_for_blocks_of_a_later_batch():
    body = """
    if (t == 0) { atomicAdd((int*)out, 1); while (*(volatile int*)out < gridDim.x); }
    __syncthreads();
    if (t == 0) out[1 + blockIdx.x] = *(volatile int*)out;
    """
    assert (clean(body, blocks=40, threads=1024)[1:41] == 40).all()


def test_one_warp_at_two_barriers():
    body = """
    if (RIGHT(t < 32) BROKEN(t < 16)) named_barrier_sync(0, 128), out[t] = 1;  // there
    else out[t] = 2, __syncthreads();  // here
    """
    check(body, "divergence", "in the same warp")


def test_a_barrier_inside_a_shrinking_branch_is_a_warning():
    body = (
        "for (int h = 64; h; h /= 2) { if (t < h) { out[t] += 1; BROKEN(__syncthreads();) } RIGHT(__syncthreads();) }"
    )
    clean(body)
    with pytest.warns(sim.KernelWarning, match="skip this one"):
        launch(body, broken=True)


def test_a_lane_that_exits_before_a_matrix_instruction():
    body = """
    tile[t] = 0, __syncthreads();
    if (t >= RIGHT(96) BROKEN(100)) return;
    u32 v; PTX("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v) : "r"(at(tile)));  // here
    """
    check(body, "divergence", "only 4 of its 32")


def test_two_teams_on_one_named_barrier():
    check("named_barrier_sync(RIGHT(1 + t / 64) BROKEN(1), 64);  // here", "barrier", "left to chance")


def test_registers_that_nobody_gives_up():
    source = r"""extern "C" __global__ void __launch_bounds__(384, 1) roles(int* out) {
        if (threadIdx.x < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(FEW));
        else asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        __syncthreads();
        out[threadIdx.x] = 1;
    }"""
    out = np.zeros(384, np.int32)
    wb.Kernel(source, "roles", "sm_90a", {"FEW": 40})((1,), (384,), (out,))
    assert out.all()
    with pytest.raises(wb.KernelFault, match="232 registers a thread, but the other warpgroups leave only 224"):
        wb.Kernel(source, "roles", "sm_90a", {"FEW": 48})((1,), (384,), (out,))


ENDLESS = 'for (u32 i = 0; i != RIGHT(100) BROKEN(101); i += (int)in[2]) PLAIN("");  // here'


def test_an_endless_loop_stops_at_the_budget():
    check(ENDLESS, "budget", "5,000 steps", budget=5000)


def test_ctrl_c_stops_a_launch_and_the_next_one_works(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    launch(ENDLESS)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        launch(ENDLESS, broken=True, budget=100_000_000, progress=lambda *_: timer.ident or timer.start())
    assert clean("out[t] = 1;")[127] == 1


def test_a_polling_loop_that_falls_through_to_its_top_lets_the_others_run():
    ptx = """.version 8.0
    .target sm_90
    .address_size 64
    .entry k(.param .u64 flag) {
        .reg .b64 at; .reg .b32 seen, block; .reg .pred first, unset;
        ld.param.u64 at, [flag];
        mov.u32 block, %ctaid.x;
        setp.eq.u32 first, block, 0;
        @!first bra wait;
        bra set;
    wait:
        mov.u32 seen, 0;
        bra top;
    again:
        ld.relaxed.gpu.u32 seen, [at];
    top:
        setp.eq.u32 unset, seen, 0;
        @unset bra again;
        bra done;
    set:
        st.relaxed.gpu.u32 [at], 1;
    done:
        ret;
    }"""
    for text in (ptx, ptx.replace("@!first bra wait;\n        bra set;", "@first bra set;")):
        assert wb.Kernel.from_ptx(text, "k")(2, 1, (np.zeros(1, np.uint32),), budget=500).report.finished
