"""Triton kernels from outside machine learning."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def bloom_insert(keys: tensor, words: tensor, n: int, bits: int, HASHES: constexpr, BLOCK: constexpr) -> None:
    """Each key sets HASHES bits of a Bloom filter. They follow from the two halves of its SplitMix64 hash."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mixed = tl.load(keys + at, at < n).to(tl.uint64)
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    mixed ^= mixed >> 31
    first, stride = mixed.to(tl.uint32), (mixed >> 32).to(tl.uint32)
    for probe in tl.static_range(HASHES):
        bit = ((first + probe * stride) % bits.to(tl.uint32)).to(tl.int32)
        tl.atomic_or(words + (bit >> 5), 1 << (bit & 31), at < n, sem="relaxed")


@triton.jit
def wave(
    now: tensor,
    before: tensor,
    speeds: tensor,
    taps: tensor,
    after: tensor,
    n: int,
    X: constexpr,
    Y: constexpr,
    PLANES: constexpr,
) -> None:
    """A step of the acoustic wave equation in a cube, of eighth order in space. `now` has a halo of four cells."""
    x, y = (tl.program_id(0) * X + tl.arange(0, X))[None, :], (tl.program_id(1) * Y + tl.arange(0, Y))[:, None]
    inside, pitch, first = (x < n) & (y < n), n + 8, tl.program_id(2) * PLANES
    for z in range(first, tl.minimum(first + PLANES, n)):
        cell, at = now + ((z + 4) * pitch + y + 4) * pitch + x + 4, (z * n + y) * n + x
        centre = tl.load(cell, inside)
        curvature = 3 * tl.load(taps) * centre
        for reach in tl.static_range(1, 5):
            ring = tl.load(cell - reach, inside) + tl.load(cell + reach, inside)
            ring += tl.load(cell - reach * pitch, inside) + tl.load(cell + reach * pitch, inside)
            ring += tl.load(cell - reach * pitch * pitch, inside) + tl.load(cell + reach * pitch * pitch, inside)
            curvature += tl.load(taps + reach) * ring
        speed = tl.load(speeds + at, inside)
        tl.store(after + at, 2 * centre - tl.load(before + at, inside) + speed * speed * curvature, inside)


@triton.jit
def kepler(phases: tensor, eccentricities: tensor, positions: tensor, n: int, BLOCK: constexpr) -> None:
    """Where bodies are on their ellipses, in float64. Six steps of Newton's method solve Kepler's equation."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mean, e = tl.load(phases + at, at < n, 0), tl.load(eccentricities + at, at < n, 0)
    angle = mean + tl.where(mean < 0, -0.85, 0.85) * e
    for _ in range(6):
        angle -= (angle - e * tl.sin(angle) - mean) / (1 - e * tl.cos(angle))
    tl.store(positions + at, tl.cos(angle) - e, at < n)
    tl.store(positions + n + at, tl.sqrt(1 - e * e) * tl.sin(angle), at < n)
