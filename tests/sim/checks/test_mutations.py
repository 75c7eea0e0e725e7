"""Delete each barrier, wait and fence of our own pipelines in turn: each that matters must raise a fault."""

import re
from collections import defaultdict

import pytest

import workbench as wb
from tests.kernels.support import normal, pair
from workbench import kernels, sim
from workbench.kernels import AttentionConfig, Fp4Config, Fp8Config, GemmConfig, Sm120Config, SparseConfig
from workbench.sim import findings, ptx

SYNCHRONIZES = re.compile(
    r"bar\.|barrier\.|fence|mbarrier\.(try_wait|arrive)|.*\.(wait|commit)_|wgmma\.fence|tcgen05\.commit"
)
PERSISTENT = GemmConfig("wgmma", (128, 128, 64), 2, persistent=True, store="tma")

# A __syncwarp() that only brings a warp together for the next .aligned instruction orders nothing that the instruction
# does not. Without a cluster, __syncthreads() already publishes new mbarriers.
CONVERGENCE, PUBLICATION = "bar.warp.sync", "fence.mbarrier_init.release.cluster"
WAIT, RELEASE = "mbarrier.try_wait.parity.shared::cta.b64", "mbarrier.arrive.shared::cta.b64"
LAST_WAIT = "cp.async.bulk.wait_group.read"  # a block may end while its TMA store still reads
SECOND_FENCE = "wgmma.fence.sync.aligned"  # where another has run since the last wait
REFILL_FENCE = (
    "fence.proxy.async.shared::cta"  # between loads and TMA's next write, which the manual lists as unchecked
)
USUAL = [CONVERGENCE, CONVERGENCE, PUBLICATION]
# After stmatrix the warp has met, so the proxy fence of the lane that issues the TMA store is enough.
STMATRIX = [*USUAL, CONVERGENCE, LAST_WAIT]


def gemm(config, *shape):
    return lambda: kernels.gemm(*pair(*shape), config=config)


def fp8(block, m, k):
    x, w = wb.quantize(normal((m, k)), "fp8_block"), wb.quantize(normal((32, k)), "fp8_block", block=block)
    kernels.linear(x, w, config=Fp8Config((128, 32, 128), 2, max_blocks=1))


def fp4():
    kernels.linear(normal((16, 1536)), wb.quantize(normal((128, 1536)), "mxfp4"), config=Fp4Config(stages=2, split_k=2))


def sparse(config, m, n, k):
    return lambda: kernels.linear(normal((m, k)), wb.compress(wb.prune(normal((n, k)))), config=config)


def sm120():
    x, w = (wb.quantize(normal((rows, 512)), "e4m3") for rows in (256, 128))
    kernels.linear(x, w, config=Sm120Config(stages=2, max_blocks=1, unit_scales=False))


def sm100(paired):
    config = kernels.Sm100Config(64, paired, stages=2, max_blocks=1 + paired)
    return gemm(config, 384 << paired, 64, 128)


def attention():
    q, kv = normal((1, 2, 192, 64)), normal((1, 2, 96, 64))  # one consumer skips every other tile
    kernels.attention(q, kv, kv, config=AttentionConfig(64, 128, 32, stages=2, max_blocks=1))


def mla():
    kernels.mla_decode(normal((2, 16, 576)), normal((2, 192, 576)), [192, 70], shares=1)


SMALL = PERSISTENT.but(tile=(64, 128, 64), max_blocks=1, pingpong=True)
# A launch, and the deletions that leave it correct.
PIPELINES = {
    "cp.async": (gemm(GemmConfig("mma", (64, 64, 32), 3), 64, 64, 256), []),
    # Its prologue waits for stages that nobody has used yet.
    "one role": (gemm(GemmConfig("wgmma_simple", (128, 64, 64), 2), 128, 64, 320), [*USUAL, WAIT]),
    "multicast": (gemm(PERSISTENT.but(max_blocks=2, cluster=(2, 1)), 512, 128, 192), [*[CONVERGENCE] * 3, LAST_WAIT]),
    "ping-pong": (gemm(SMALL, 256, 128, 192), STMATRIX),
    "keep_b": (gemm(SMALL.but(keep_b=True), 384, 128, 128), STMATRIX),
    "FP8": (lambda: fp8((128, 128), 640, 384), STMATRIX),
    "FP8 with a scale for each column": (lambda: fp8((1, 128), 640, 1152), STMATRIX),
    # Each of its two rings publishes its barriers. A split has one tile, so nobody awaits the last release.
    # With few tokens the rings are equally long, and a stage of x is freed after the weights that go with it.
    "4-bit": (fp4, [*USUAL, PUBLICATION, RELEASE, WAIT]),
    "sparse": (sparse(SparseConfig(tile=(128, 64, 64), stages=2, max_blocks=1), 64, 256, 256), STMATRIX),
    "sparse mma": (sparse(SparseConfig("mma", (64, 16, 64)), 16, 64, 320), []),
    "SM120": (sm120, [*STMATRIX, REFILL_FENCE]),
    # The barrier after the allocation publishes the mbarriers too. A pair that lacks the one before it gets a warning.
    "tcgen05": (sm100(False), [*STMATRIX, *[CONVERGENCE] * 3, "bar.sync"]),
    "tcgen05 in a pair": (sm100(True), [*STMATRIX, *[CONVERGENCE] * 3, "barrier.cluster.wait.aligned"]),
    "transpose": (lambda: kernels.transpose(normal((64, 64))), [PUBLICATION, "cp.async.bulk.commit_group", LAST_WAIT]),
    # Two releases are for tiles of one step, and nobody awaits the last.
    "attention": (attention, [*STMATRIX, CONVERGENCE, PUBLICATION, *[RELEASE] * 3, SECOND_FENCE]),
    # Nobody awaits the last two releases. Three barriers keep a warp's stores apart from other warps' wgmmas, as
    # PTX's wording asks. On an H100 one warp's wait already ends the whole warpgroup's reads.
    "MLA": (mla, [PUBLICATION, LAST_WAIT, *[CONVERGENCE] * 5, *[RELEASE] * 2, *["bar.sync"] * 3]),
}


def mutants(text, entry):
    """The PTX without each synchronising source line's instructions. A deleted wait succeeds at once."""
    sites = defaultdict(list)
    for instruction in ptx.parse(text).entry(entry).body:
        if SYNCHRONIZES.match(instruction.opcode):
            sites[instruction.location, instruction.opcode].append(instruction)
    for (_, opcode), instructions in sites.items():
        lines = text.split("\n")
        for instruction in instructions:
            instead = f"mov.pred {instruction.operands[0].text}, 1;" if "try_wait" in opcode else ""
            statement, at = rf"(@\S+\s+)?{re.escape(opcode)}(?![\w.])[^;]*;", instruction.ptx_line - 1
            lines[at], count = re.subn(statement, instead, lines[at])
            assert count
        yield opcode, "\n".join(lines)


def survivors(monkeypatch, call):
    """The opcodes whose deletion from the first launch of `call` raises nothing, and how many deletions were tried."""
    run, outcomes = sim.run, []

    def try_mutants(text, entry, *args, **options):
        for opcode, mutant in [] if outcomes else mutants(text, entry):
            try:
                run(mutant, entry, *args, **options)
                outcomes.append(opcode)
            except sim.KernelFault as fault:
                kinds = "race", "deadlock", "barrier", "proxy-fence", "accumulator", "early-exit"
                assert fault.kind in kinds or "of tensor memory, which nothing has written" in str(fault), fault
                outcomes.append(None)
        return run(text, entry, *args, **options)

    monkeypatch.setattr(sim, "run", try_mutants)
    monkeypatch.setattr(findings, "MAX_FINDINGS", 1)  # the first is all that is asked for
    call()
    return sorted(filter(None, outcomes)), len(outcomes)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * ("tcgen05" in name or name == "MLA")) for name in PIPELINES]
)
def test_every_deletion_that_matters_is_caught(name, monkeypatch):
    call, harmless = PIPELINES[name]
    survived, tried = survivors(monkeypatch, call)
    assert survived == sorted(harmless) and tried >= len(harmless) + 2
