"""Events carry what a model of memory or of time needs, with the checks on or off."""

from dataclasses import astuple

import pytest

from tests.sim.twins import launch
from workbench.sim.machine import events


def heard(body, *kinds, **options):
    found = []
    launch(body, subscribers=[lambda m: [m.subscribe(kind, found.append) for kind in kinds]], **options)
    return found


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("out[t] = 1;", ("write", "weak", None, "generic")),
        ("((volatile float*)out)[t] = 1;", ("write", "volatile", "sys", "generic")),
        ("*(volatile float*)(tile + t) = __ldg(in + t);", ("read", "weak", None, "readonly")),
        ("atomicAdd(out, 1);", ("update", "relaxed", "gpu", "generic")),
        ("atomicAdd_block(out, 1);", ("update", "relaxed", "cta", "generic")),
        ('PTX("st.release.sys.f32 [%0], 0f00000000;" :: "l"(out));', ("write", "release", "sys", "generic")),
        (
            'PTX("{.reg .f32 x; ld.acquire.cluster.f32 x, [%0];}" :: "l"(in));',
            ("read", "acquire", "cluster", "generic"),
        ),
    ],
)
def test_a_global_access_has_its_order_scope_and_proxy(statement, expected):
    (event,) = (e for e in heard(statement, events.Access) if e.request.space == "global")
    assert (event.kind, *astuple(event.semantics)) == expected
    assert event.request.width == 4 and len(event.request.addresses) == len(event.request.threads) == 128


def test_a_fence_says_what_it_orders():
    body = """__threadfence(); PLAIN("fence.acq_rel.cta;"); PLAIN("fence.mbarrier_init.release.cluster;");
    PLAIN("fence.proxy.async.global;"); PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(in));"""
    fences = heard(body, events.Fence, checks=False)
    assert [(*astuple(fence.semantics), fence.only) for fence in fences] == [
        ("sc", "gpu", "generic", None),
        ("acq_rel", "cta", "generic", None),
        ("release", "cluster", "generic", "mbarrier_init"),
        ("acq_rel", "sys", "async", "global"),
        ("acquire", "gpu", "tensormap", None),
    ]
    assert len(fences[-1].addresses) == 128


@pytest.mark.parametrize(("wait", "units"), [(".read", ["tma store"]), ("", ["tma store", "tma write"])])
def test_only_a_full_wait_completes_a_tma_stores_write(wait, units):
    body = f'if (t == 0) {{ bulk_store(out, tile, 256); PLAIN("cp.async.bulk.wait_group{wait} 0;"); }}'
    write, *completions = heard(body, events.BulkAccess, events.AsyncComplete, checks=False)
    assert (write.kind, write.elements.nbytes, write.operation.unit) == ("write", 256, "tma write")
    assert [event.operation.unit for event in completions] == units


def test_a_wgmma_gives_its_shape_registers_and_tiles():
    body = "float sums[4] = {}; WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0); out[t] = sums[0];"
    b, a, product, done = heard(body, events.Access, events.MatrixProduct, events.AsyncComplete, checks=False)[:4]
    assert (product.shape, product.count, len(product.accumulators)) == ((64, 8, 8), 1, 4)
    assert product.shared_bytes == 16 * (len(a.request.offsets) + len(b.request.offsets)) == 2048 + 256
    assert a.operation is b.operation is product.operation is done.operation


def test_every_block_starts_and_exits_and_every_step_has_a_family():
    found = heard("out[t] = in[t] * 3;", events.BlockStart, events.Issue, events.BlockExit, blocks=130)
    for kind in (events.BlockStart, events.BlockExit):
        assert sum(len(event.blocks) for event in found if type(event) is kind) == 130
    multiply = next(e.step for e in found if type(e) is events.Issue and e.step.instruction.opcode == "mul.f32")
    assert (multiply.family, len(multiply.reads), len(multiply.writes)) == ("arithmetic.floating", 1, 1)


def test_trials_with_undefined_bits_emit_nothing():
    body = "float x = __shfl_xor_sync(~0u, tile[t], 1); out[t] = t < in[200] ? 1 : x;"
    assert len(heard(body, events.WarpSync)) == 1
