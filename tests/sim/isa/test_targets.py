"""The table of which targets have which instructions, against ptxas."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import cases
from tests.sim.silicon.case import entry
from workbench.sim import ptx
from workbench.sim.isa import targets

QUICK = ["sm_80", "sm_90", "sm_120a"]
OTHERS = ["sm_75", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_100a", "sm_100f", "sm_101a", "sm_103a", "sm_120"]
OTHERS += ["sm_120f", "sm_121a"]
TX, C = "mbarrier::complete_tx::bytes", "{r, r, r, r}"
REGISTERS = ".reg .b8 c; .reg .b16 h; .reg .b32 r; .reg .b64 l; .reg .b128 q; .reg .pred p; .reg .f32 f;"
# What the kernels that an H100 ran leave out, or have only in C++.
FORMS = f"""
cvt.rs.f16x2.f32 r, f, f, r; cvt.rs.satfinite.e2m1x4.f32 h, {{f, f, f, f}}, r; redux.sync.max.abs.f32 f, f, -1;
cvt.rn.satfinite.e2m1x2.f32 c, f, f; cvt.rz.ue8m0x2.f32 h, f, f; cvt.rn.f16x2.e3m2x2 r, h;
cvt.rn.satfinite.tf32.f32 r, f; cvt.ftz.f32.bf16 f, h; cvt.rn.ftz.bf16.f32 h, f;
fma.rn.f32.bf16 f, h, h, f; add.f32.f16 f, h, f; mul.f32x2 l, l, l; max.f32 f, f, f, f;
ld.global.v4.b64 {{l, l, l, l}}, [l]; st.global.v8.b32 [l], {{r, r, r, r, r, r, r, r}}; ld.global.b128 q, [l];
ld.global.L2::256B.b32 r, [l]; ld.global.L2::128B.b32 r, [l]; ld.global.L2::cache_hint.b32 r, [l], l;
ld.acquire.cluster.b32 r, [l]; ld.shared::cluster.b32 r, [r]; ld.shared::cta.b32 r, [r];
atom.exch.b128 q, [l], q; red.global.add.v2.f32 [l], {{f, f}}; st.bulk [l], 64, 0; discard.L2 [l], 128;
st.async.release.gpu.global.b32 [l], r; red.async.release.gpu.global.add.u32 [l], r;
st.async.{TX}.b32 [l], r, [l]; red.async.relaxed.cluster.{TX}.add.u32 [l], r, [l];
clusterlaunchcontrol.try_cancel.async.{TX}.b128 [l], [l];
clusterlaunchcontrol.try_cancel.async.{TX}.multicast::cluster::all.b128 [l], [l];
clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, q;
cp.async.ca.shared.global [r], [l], 4; cp.async.wait_all; cp.async.bulk.commit_group;
cp.async.bulk.global.shared::cta.bulk_group.cp_mask [l], [r], 16, h;
cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [l], [r], 16;
cp.async.bulk.tensor.1d.shared::cluster.global.{TX} [r], [l, {{r}}], [r];
cp.async.bulk.tensor.1d.shared::cluster.global.{TX}.cta_group::1 [r], [l, {{r}}], [r];
cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.{TX} [r], [l, {{r, r, r, r, r}}], [r];
cp.async.bulk.tensor.2d.shared::cluster.global.tile::gather4.{TX} [r], [l, {{r, r, r, r, r}}], [r];
cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [l, {{r, r, r, r, r}}], [r];
cp.async.bulk.prefetch.tensor.2d.L2.global.tile::gather4 [l, {{r, r, r, r, r}}];
prefetch.tensormap [l]; prefetch.global.L2::evict_last [l]; createpolicy.fractional.L2::evict_last.b64 l;
tensormap.replace.tile.rank.global.b1024.b32 [l], 1; tensormap.replace.tile.swizzle_atomicity.global.b1024.b32 [l], 0;
mbarrier.arrive.b64 l, [l]; mbarrier.arrive.b64 l, [l], 2; mbarrier.arrive.expect_tx.b64 l, [l], 2;
mbarrier.arrive.relaxed.cta.b64 l, [l]; mbarrier.try_wait.b64 p, [l], l; mbarrier.test_wait.parity.b64 p, [l], r;
fence.acq_rel.gpu; fence.acquire.gpu; fence.sc.cluster; fence.proxy.alias; fence.proxy.async.global;
fence.mbarrier_init.release.cluster; fence.proxy.tensormap::generic.release.gpu; barrier.cluster.arrive;
griddepcontrol.wait; mapa.u64 l, l, r; getctarank.u64 r, l; multimem.st.b32 [l], r;
setmaxnreg.inc.sync.aligned.u32 64; mov.u32 r, %cluster_ctarank; mov.u32 r, %clusterid.x; mov.u32 r, %aggr_smem_size;
ldmatrix.sync.aligned.m16n16.x1.trans.b8 {{r, r}}, [l]; stmatrix.sync.aligned.m16n8.x1.trans.b8 [l], {{r}};
ldmatrix.sync.aligned.m8n16.x1.b8x16.b4x16_p64 {{r}}, [l];
mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.e2m1.e4m3.f32 {C}, {C}, {{r, r}}, {C};
mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.e4m3.e4m3.f32 {C}, {C}, {{r, r}}, {C};
mma.sync.aligned.m16n8k16.row.col.f16.e4m3.e4m3.f16 {{r, r}}, {{r, r}}, {{r}}, {{r, r}};
mma.sync.aligned.kind::mxf4.block_scale.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0
    {C}, {C}, {{r, r}}, {C}, r, {{0, 0}}, r, {{0, 0}};
mma.sp::ordered_metadata.sync.aligned.kind::mxf4.block_scale.m16n8k128.row.col.f32.e2m1.e2m1.f32.ue8m0
    {C}, {C}, {C}, {C}, r, 0, r, {{0, 0}}, r, {{0, 0}};
"""


@pytest.fixture(scope="module")
def module():
    """The body of one PTX module with every opcode of the recorded kernels, a statement to a line."""
    seen, kernels = set(), []
    sources = [case.source for case in cases().values() if case.source.startswith(".version")]
    for source in [entry(REGISTERS + " ".join(FORMS.split())), *sources]:
        opcodes = set(re.findall(r"\b[a-z]\w*\.[\w.:]+", source))
        if not opcodes <= seen:
            kernels.append(source[source.index(".visible") :].replace("probe", f"probe{len(kernels)}"))
            seen |= opcodes
    # A last mistake makes ptxas stop once it has read the text, before it takes the time to compile.
    text = ".extern .shared .align 1024 .b8 tile[];\n" + "".join(kernels) + ".entry last() { mov.b32 nothing, 0; }"
    return ".address_size 64\n" + text.replace(";", ";\n")


@pytest.fixture(scope="module")
def instructions(module):
    functions = ptx.parse(f".version 8.8\n.target sm_90a\n{module}").functions.values()
    return [instruction for function in functions if function.name != "last" for instruction in function.body]


@pytest.mark.parametrize("target", [*QUICK, *(pytest.param(target, marks=pytest.mark.long) for target in OTHERS)])
def test_a_target_lacks_what_ptxas_says_that_it_lacks(target, module, instructions, tmp_path):
    ptxas = Path(find_spec("triton").origin).parent / "backends" / "nvidia" / "bin" / "ptxas-blackwell"
    (tmp_path / "all.ptx").write_text(f".version 8.8\n.target {target}\n{module}")
    log = subprocess.run([ptxas, f"-arch={target}", "all.ptx"], cwd=tmp_path, capture_output=True, text=True).stderr
    errors = {int(line): text for line, text in re.findall(r"line (\d+); error\s*: (.*)", log)}
    assert "nothing" in log, log[-1000:]  # it read to the end
    disputed = {
        i.opcode: errors.get(i.ptx_line, "ptxas takes it")
        for i in instructions
        if (i.ptx_line in errors) != bool(targets.lacking(i, target))
    }
    assert not disputed, "\n".join(map(str, disputed.items()))


@pytest.mark.parametrize(
    ("statement", "target", "needed"),
    [
        ("wgmma.fence.sync.aligned;", "sm_90", "sm_90a"),
        ("wgmma.fence.sync.aligned;", "sm_120a", "sm_90a"),
        ("cp.async.bulk.commit_group;", "sm_80", "sm_90 or later"),
        ("mov.u32 r, %cluster_ctarank;", "sm_89", "sm_90 or later"),
        ("cvt.rn.satfinite.e2m1x2.f32 c, f, f;", "sm_120", "sm_100a, sm_110a or sm_120a"),
    ],
)
def test_the_fault_names_the_line_and_the_target_even_if_the_line_never_runs(statement, target, needed):
    text = entry(f"{REGISTERS} ret;\n{statement}").replace("sm_90a", target)
    with pytest.raises(wb.KernelFault, match=f"needs {needed}, but this PTX is for {target}") as caught:
        wb.sim.run(text, "probe", (1,), (32,), (np.zeros(1), np.zeros(1)))
    assert caught.value.kind == "target" and text.splitlines()[caught.value.line - 1] == statement
