"""`workbench doctor --verify`: the same launches on this machine's card and in the simulator, bit for bit."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import ml_dtypes
import numpy as np

import workbench as wb
from workbench import formats, kernels, layout, runtime, sim
from workbench.kernels.common.configs import Config
from workbench.kernels.ops.sm120.config import SM120
from workbench.kernels.teaching import sm120_probes, tensor_memory
from workbench.runtime import Chip
from workbench.runtime.arrays.types import Array

Moved = TypeVar("Moved")


class ToDevice(Protocol):
    """Puts an array, or a quantised tensor, where a launch is to run."""

    def __call__(self, array: Moved, /) -> Moved: ...


_TYPES = [name for name, element in formats.ELEMENTS.items() if element.signed]
_EXPERIMENTS = 16


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    run: Callable[[ToDevice], Array]
    """Makes its own inputs, always the same, and returns an array."""


def cases(chip: Chip) -> Iterator[Case]:
    """What this chip can run. Single instructions come first, so that a difference is found at its smallest."""
    if chip.can_run(SM120):
        yield from _sm120_instructions()
    if chip.can_run(tensor_memory.ARCH):
        yield from _tcgen05_instructions()
    for name in ("mxfp8", "mxfp6", "mxfp4", "nvfp4", "fp8_block"):
        yield Case("quantising, against the host", name, partial(_quantized, name))
    yield Case("GEMV", "bf16", partial(_linear, None, None, None, (1, 70, 1000)))
    if chip.can_run(SM120) or chip.can_run("sm_90a"):
        yield from _sm120_products(emulated=not chip.can_run(SM120))
    if chip.can_run("sm_90a"):
        yield Case("Hopper's kernels", "bf16", partial(_linear, None, None, kernels.GemmConfig(), (130, 200, 320)))
        for x, w in ("fp8_block", "fp8_block"), (None, "mxfp4"), (None, "nvfp4"):
            config = kernels.Fp8Config((64, 64, 128)) if x else kernels.Fp4Config(split_k=2)
            yield Case("Hopper's kernels", w, partial(_linear, x, w, config, (13, 70, 600)))
        yield Case("Hopper's kernels", "2:4 sparse bf16", partial(_sparse_linear, None, None))
    if chip.can_run(SM120):
        for name, block in ("mxfp8", 64), ("mxfp4", 64), ("nvfp4", 32):
            yield Case("SM120's sparse GEMM", name, partial(_sparse_linear, name, block))
    for paired in (False, True) if chip.can_run(tensor_memory.ARCH) else ():
        asked = kernels.Sm100Config(256 if paired else 128, paired, max_blocks=2)
        for left, right in (None, None), ("mxfp8", "mxfp6"), ("mxfp4", "mxfp4"), ("nvfp4", "nvfp4"):
            label = f"{left or 'bf16'} by {right or 'bf16'}, {asked}"
            yield Case("The GEMM for tensor memory", label, partial(_linear, left, right, asked, (260, 264, 640)))
    # The simulator rounds as an H100 and SM120 do. Other cards differ, except where no sum needs rounding.
    yield Case("mma.sync GEMM, on small integers", "bf16", _integer_gemm)


def _sm120_instructions() -> Iterator[Case]:
    for bits in (4, 6):
        yield Case(
            "ldmatrix that unpacks", f"{bits} bits", partial(_instruction, sm120_probes.ldmatrix_statement(bits))
        )
    for kind, a, b in itertools.product(("f8f6f4", "mxf8f6f4"), _TYPES, _TYPES):
        run = partial(_instruction, sm120_probes.mma_statement(kind, a, b), selectors=(3, 1, 2, 3))
        yield Case(f"mma, kind::{kind}", f"{a} by {b}", run)
    for kind, (_, count, _) in sm120_probes.SCALED_KINDS.items():
        statement = sm120_probes.mma_statement(kind)
        for byte, thread in itertools.product(range(0, 4, count), range(4)):
            selectors = byte, thread % 2, 4 - count - byte, thread
            run = partial(_instruction, statement, selectors=selectors, scales=(0, 128) if count == 4 else (112, 142))
            yield Case("mma, every selector", f"{kind} {selectors}", run)
    for kind in sm120_probes.SCALED_KINDS:
        yield Case(
            "mma, scales of any size", kind, partial(_instruction, sm120_probes.mma_statement(kind), scales=(0, 256))
        )
    for name in ("e2m1", "e2m3", "e3m2"):
        size = 8 if name == "e2m1" else 16
        text = f"{{ .reg .b{size} p; cvt.rn.satfinite.{name}x2.f32 p, %1, %2; cvt.rn.f16x2.{name}x2 %0, p; }}"
        statement = f'asm("{text}" : "=r"(r.result[0]) : "f"(r.d[1]), "f"(r.d[2]));'
        yield Case("cvt, there and back", name, partial(_instruction, statement))


def _instruction(
    statement: str,
    to_device: ToDevice,
    selectors: sm120_probes.Selectors = (0, 0, 0, 0),
    scales: tuple[int, int] = (120, 134),
) -> Array:
    rng, registers = np.random.default_rng(0), np.zeros((_EXPERIMENTS, 32), sm120_probes.REGISTERS)
    for name in "ab":
        # Random bytes, with every NaN and infinity taken out of all experiments but the first.
        codes = rng.integers(0, 256, (_EXPERIMENTS, 32, 16), np.uint8)
        codes[1:][codes[1:] & 0x7C == 0x7C] ^= 0x40
        registers[name] = codes.view(np.uint32)
        registers[f"sf{name}"] = rng.integers(*scales, (_EXPERIMENTS, 128), np.uint8).view(np.uint32)
    registers["d"] = (4 * rng.standard_normal((_EXPERIMENTS, 32, 4), np.float32)).view(np.uint32)
    arrays = [to_device(array) for array in sm120_probes.arguments(registers, selectors)]
    sm120_probes.kernel_of(statement, SM120)(_EXPERIMENTS, 32, arrays)
    return arrays[-1]


def _tcgen05_instructions() -> Iterator[Case]:
    """Exact products test where operands lie, and the others test the model of rounding. So each has its group."""
    for name in layout.atom_names("SM100_TMEM 2x"):
        copy = layout.atom(name)
        if isinstance(copy, layout.TmemCopyAtom) and copy.count == 2:
            run = partial(_experiment, partial(tensor_memory.register_copy, copy), int(".ld." in copy.ptx))
            yield Case("tcgen05.ld and tcgen05.st", copy.ptx, run)
    forms = "128x256b", "128x128b", "64x128b.warpx2::02_13", "64x128b.warpx2::01_23", "32x128b.warpx4"
    for form, blocks in itertools.product((*forms, "128x128b.b8x16.b4x16_p64", "128x128b.b8x16.b6x16_p32"), (1, 2)):
        shape = blocks, int(form.partition("x")[0]), 32 if "256b" in form else 16
        tiles = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        run = partial(_experiment, partial(tensor_memory.tile_copy, form, tiles), 0)
        yield Case("tcgen05.cp", f"{form}, cta_group::{blocks}", run)

    for (m, pair), in_tmem in itertools.product(((64, False), (128, False), (128, True), (256, True)), (False, True)):
        for atom in _tcgen05_atoms(m, pair, in_tmem):
            yield Case("tcgen05.mma, on small integers", atom.name, partial(_product, atom, False))
    for atom in _tcgen05_atoms(128, False, False):
        if atom.instruction.kind != "i8":
            yield Case("tcgen05.mma, its rounding", atom.name, partial(_product, atom, True))


def _tcgen05_atoms(m: int, pair: bool, a_in_tmem: bool) -> Iterator[layout.Tcgen05Atom]:
    make = partial(layout.tcgen05_mma, m, 64, pair=pair, a_in_tmem=a_in_tmem)
    yield from map(make, ("bf16", "f16", "tf32", "e4m3", "e2m1", "s8"), ("bf16", "f16", "tf32", "e5m2", "e3m2", "u8"))
    yield from (make(name, d_type="f16") for name in ("f16", "e4m3"))
    if m >> pair == 128:
        yield make("e4m3", "e2m3", scale_type="ue8m0")
        yield from (make("e2m1", scale_type=scale) for scale in ("ue8m0", "ue4m3"))


def _experiment(make: Callable[[], tensor_memory.Experiment], result: int, to_device: ToDevice) -> Array:
    """`result` is 0 for tensor memory, and 1 for the registers."""
    experiment = make()
    arguments = [to_device(array) for array in experiment.arguments]
    experiment.launch(arguments)
    return arguments[2 + result]


def _product(atom: layout.Tcgen05Atom, rounding: bool, to_device: ToDevice) -> np.ndarray:
    make = partial(tensor_memory.product, atom, *tensor_memory.random_operands(atom, rounding))
    return tensor_memory.accumulator(atom, wb.to_host(_experiment(make, 0, to_device)).view(np.uint32))


def _sm120_products(emulated: bool) -> Iterator[Case]:
    group = "SM120's GEMM" + ", with software for two instructions" * emulated
    config = partial(kernels.Sm120Config, max_blocks=2, emulated=emulated)
    products = (
        ("e4m3", "e5m2", config((256, 128, 128), unit_scales=False)),
        ("fp8", "fp8", config(pingpong=True)),
        ("mxfp8", "mxfp8", config()),
        ("mxfp4", "mxfp4", config((128, 128, 256), pingpong=True)),
        ("nvfp4", "nvfp4", config((256, 128, 128))),
        ("mxfp6", "mxfp6_e2m3", config()),
        ("mxfp8", "mxfp4", config(pingpong=True)),
    )
    # Software takes long to simulate.
    for x, w, choice in products[4:6] if emulated else products:
        shape = (130, 72, 256) if emulated else (260, 264, 640)
        yield Case(group, f"{x} by {w}, {choice}", partial(_linear, x, w, choice, shape))


def _sample(rows: int, k: int) -> np.ndarray:
    rng = np.random.default_rng(rows)
    return (rng.normal(size=(rows, k)) * np.exp2(rng.integers(-3, 4, (rows, 1)))).astype(ml_dtypes.bfloat16)


def _linear(
    x: str | None, w: str | None, config: Config | None, shape: tuple[int, int, int], to_device: ToDevice
) -> Array:
    operands = [(_sample(rows, shape[2]), name) for rows, name in zip(shape, (x, w), strict=False)]
    first, second = (to_device(wb.quantize(values, name) if name else values) for values, name in operands)
    return kernels.linear(first, second, np.float32, config)


def _sparse_linear(name: str | None, block: int | None, to_device: ToDevice) -> Array:
    x, w = _sample(24, 320), wb.prune(_sample(72, 320), pairs=name in ("mxfp4", "nvfp4"))
    first, second = (wb.quantize(values, name, block=block) if name else values for values in (x, w))
    config = kernels.SparseConfig("mma" if name else "wgmma", (64, 32, 64))
    return kernels.linear(to_device(first), to_device(wb.compress(second)), np.float32, config)


def _quantized(name: str, to_device: ToDevice) -> np.ndarray:
    parts = wb.quantize(to_device(_sample(100, 1000)), name).to_host().arrays
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts if part is not None])


def _integer_gemm(to_device: ToDevice) -> Array:
    a, b = np.random.default_rng(0).integers(-8, 9, (2, 128, 128)).astype(ml_dtypes.bfloat16)
    return kernels.gemm(
        to_device(a), to_device(b), out_dtype=np.float32, config=kernels.GemmConfig("mma", (64, 64, 64))
    )


def difference(case: Case, on_card: ToDevice) -> str:
    """How the card's result differs from the simulator's; empty if every bit is the same."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sim.KernelWarning)  # Random bytes have bits set in their padding, on purpose.
        card, simulated = (wb.to_host(case.run(to_device)) for to_device in (on_card, lambda array: array))
    card, simulated = (array.view(f"u{array.itemsize}") for array in (card, simulated))
    differing = np.argwhere(card != simulated)
    if not len(differing):
        return ""
    first = tuple(differing[0].tolist())
    return (
        f"{len(differing):,} of {card.size:,} results differ; the first, at {first}, is {card[first]:#x} on the card "
        f"and {simulated[first]:#x} in the simulator"
    )


def compare(all_cases: list[Case], on_card: ToDevice) -> int:
    """Print a line for each group of cases, and one for each that differs. Returns how many do."""
    different = 0
    for group, members in itertools.groupby(all_cases, lambda case: case.group):
        print(f"{group:<56}", end="", flush=True)
        found = [(case.name, difference(case, on_card)) for case in members]
        lines = [f"  {name}: {text}" for name, text in found if text]
        print(f"{len(found) - len(lines)} of {len(found)} agree", *lines, sep="\n", flush=True)
        different += len(lines)
    return different


def run() -> int:
    chip = runtime.gpu_for(SM120) or runtime.gpu_for(None)
    if chip is None:
        print("Nothing was compared: this machine has no NVIDIA GPU that the workbench can use.")
        return 1
    print(f"Comparing {chip.where}, {chip.target}, with the simulator, bit for bit.\n")
    all_cases = list(cases(chip))
    try:
        runtime.arrays.gpu_library()
        different = compare(all_cases, partial(wb.to_device, arch=chip.target))
    except (runtime.ToolMissing, runtime.GpuError) as error:
        print(f"\nThe comparison stopped: {error}")
        return 1
    print(f"\n{different} of {len(all_cases)} cases differ." if different else f"\nAll {len(all_cases)} cases agree.")
    return int(different > 0)
