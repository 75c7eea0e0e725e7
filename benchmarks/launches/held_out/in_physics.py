"""The families of physics.cu."""

import torch
from torch import Tensor
from triton import cdiv

from ..calls import capped_grid, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
PHYSICS, INT, DOUBLE = "held_out/physics", torch.int32, torch.float64


@FAMILIES.add(
    table("nx ny nz", (256, 256, 200), (128, 64, 64), (512, 384, 320), (64, 16, 3)),
    table(
        "x y planes shared",
        *[(32, 8, 32, 1), (16, 16, 32, 1), (32, 16, 128, 1), (64, 4, 16, 1)],
        *[(32, 8, 1, 0), (32, 8, 32, 0), (64, 2, 16, 0), (16, 8, 128, 0)],
    ),
)
def seismic_wave(nx: int, ny: int, nz: int, x: int, y: int, planes: int, shared: int) -> Launch:
    def reference(now: Tensor, before: Tensor, speeds: Tensor, _: Tensor) -> Tensor:
        def at(dz: int, dy: int, dx: int) -> Tensor:
            return now[4 + dz : 4 + dz + nz, 4 + dy : 4 + dy + ny, 4 + dx : 4 + dx + nx]

        total = -205 / 24 * at(0, 0, 0)
        for reach, weight in enumerate((8 / 5, -1 / 5, 8 / 315, -1 / 560), 1):
            total += weight * sum(at(r, 0, 0) + at(0, r, 0) + at(0, 0, r) for r in (-reach, reach))
        return 2 * at(0, 0, 0) - before + speeds * total

    shape, grid = (nz, ny, nx), (nx // x, ny // y, cdiv(nz, planes))
    function = cuda_call(PHYSICS, f"seismic_wave<{x}, {y}, {shared}>", grid, (x, y), nx, ny, nz, planes)
    arrays = [Array((nz + 8, ny + 8, nx + 8)), Array(shape), Array(shape, fill="uniform"), output(*shape)]
    return Launch(function, arrays, reference, 33 * nx * ny * nz)


@FAMILIES.add(
    table("n spread", (1_500_000, 2000), (97_000, 300), (8_000_000, 20_000), (150, 20)),
    product(planar=(1, 0), threads=(64, 192, 256, 512)),
)
def euler_fluxes(n: int, spread: int, planar: int, threads: int) -> Launch:
    """A cell's neighbours lie within `spread` places of it, as after reordering a mesh. One face in 50 is a wall."""

    def laid(fields: Tensor) -> Tensor:
        return fields if planar else fields.T

    def prepare(states: Tensor, offsets: Tensor, normals: Tensor, out: Tensor) -> list[Tensor]:
        states = states + states.new_tensor([1, -0.5, -0.5, -0.5, 3])[:, None]
        neighbours = (torch.arange(n, dtype=INT, device=out.device) + offsets) % n
        neighbours = neighbours.masked_fill(offsets % 50 == 7, -1)
        return [laid(fields).contiguous() for fields in (states, neighbours, normals, out)]

    def flux(gas: Tensor, normal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pressure = 0.4 * (gas[4] - 0.5 * gas[1:4].square().sum(0) / gas[0])
        speed = (gas[1:4] * normal).sum(0) / gas[0]
        push = pressure * torch.stack([0 * speed, *normal, speed])
        return speed * gas + push, speed.abs() + (1.4 * pressure / gas[0] * normal.square().sum(0)).sqrt(), push

    def reference(states: Tensor, neighbours: Tensor, normals: Tensor, _: Tensor) -> Tensor:
        own = laid(states)
        net = torch.zeros_like(own)
        for neighbour, normal in zip(laid(neighbours), laid(normals).split(3), strict=True):
            other = own[:, neighbour]
            (leaving, near, wall), (beyond, far, _push) = flux(own, normal), flux(other, normal)
            wall[4] = 0
            net += wall.where(neighbour < 0, 0.5 * (leaving + beyond + near.maximum(far) * (own - other)))
        return laid(net)

    function = cuda_call(PHYSICS, f"euler_fluxes<{planar}>", cdiv(n, threads), threads, n)
    arrays = [Array((5, n), fill="uniform"), Array((4, n), INT, range(-spread, spread)), Array((12, n)), output(5, n)]
    return Launch(function, arrays, reference, 340 * n, prepare=prepare)


@FAMILIES.add(
    table("n percent", (2_000_000, 90), (30_000, 30), (20_000_000, 60), (150, 90)),
    product(halley=(0, 1), per_sm=(0, 4), threads=(128, 512)),
)
def kepler_orbits(n: int, percent: int, halley: int, per_sm: int, threads: int) -> Launch:
    """The eccentricities go up to `percent`."""

    def reference(phases: Tensor, e: Tensor, _: Tensor) -> Tensor:
        angle = torch.full_like(e, torch.pi)
        for _round in range(14):
            angle -= (angle - e * angle.sin() - 2 * torch.pi * phases) / (1 - e * angle.cos())
        return torch.stack([angle.cos() - e, (1 - e * e).sqrt() * angle.sin()], 1)

    return Launch(
        cuda_call(PHYSICS, f"kepler_orbits<{halley}>", capped_grid(n, threads, per_sm), threads, n),
        [*[Array((n,), DOUBLE, "uniform")] * 2, output(n, 2, dtype=DOUBLE)],
        reference,
        200 * n,
        "fp64",
        prepare=lambda phases, e, out: (phases, e * percent / 100, out),
    )


@FAMILIES.add(
    table("elements real", (6000, "double"), (343, "double"), (50_000, "float"), (2, "double")),
    product(staged=(1, 0), depth=(1, 2, 4, 8)),
)
def spectral_elements(elements: int, real: str, staged: int, depth: int) -> Launch:
    def reference(u: Tensor, metrics: Tensor, matrix: Tensor, _: Tensor) -> Tensor:
        def along(axis: int, values: Tensor, by: Tensor) -> Tensor:
            return (values.movedim(axis, -1).contiguous().double() @ by.double()).movedim(-1, axis)

        slopes = [along(axis, u, matrix.T) for axis in (3, 2, 1)]
        rows = (0, 1, 2), (1, 3, 4), (2, 4, 5)
        flows = (sum(metrics[:, g] * slope for g, slope in zip(row, slopes, strict=True)) for row in rows)
        return sum(along(axis, flow, matrix) for axis, flow in zip((3, 2, 1), flows, strict=True))

    function = cuda_call(PHYSICS, f"spectral_elements<{real}, {depth}, {staged}>", elements, (8, 8, depth))
    dtype, shape = getattr(torch, real), (elements, 8, 8, 8)
    inputs = [Array(shape, dtype), Array((elements, 6, 8, 8, 8), dtype), Array((8, 8), dtype)]
    unit = "fp32" if real == "float" else "fp64"
    return Launch(function, [*inputs, output(*shape, dtype=dtype)], reference, 111 * 512 * elements, unit)


@FAMILIES.add(table("side", 24, 12, 36, 3), product(rows=(3, 2), threads=(64, 128, 256, 384)))
def lattice_quarks(side: int, rows: int, threads: int) -> Launch:
    n, lattice = side**4, (side,) * 4

    def prepare(links: Tensor, field: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        u = torch.view_as_complex(links)
        a, b = u[:, 0], u[:, 1]
        u[:, 2] = a.roll(-1, 1) * b.roll(-2, 1) - a.roll(-2, 1) * b.roll(-1, 1)
        links[:, 2, ..., 1] *= -1
        return links, field, out

    def reference(links: Tensor, field: Tensor, _: Tensor) -> Tensor:
        colours = torch.view_as_complex(field)
        total = torch.zeros_like(colours)
        for axis, u in enumerate(torch.view_as_complex(links)):
            total += (u * colours.roll(-1, -1 - axis)).sum(1)
            total -= (u.conj() * colours[:, None]).sum(0).roll(1, -1 - axis)
        return torch.view_as_real(total)

    function = cuda_call(PHYSICS, f"lattice_quarks<{rows}>", cdiv(n, threads), threads, side)
    arrays = [Array((4, 3, 3, *lattice, 2)), Array((3, *lattice, 2)), output(3, *lattice, 2)]
    return Launch(function, arrays, reference, 570 * n, moved=(96 * rows + 48) * n, prepare=prepare)


@FAMILIES.add(
    table("channels trials samples", (256, 200, 16_000), (64, 32, 4000), (512, 500, 25_000), (5, 3, 70)),
    table(
        "items x y",
        *[(4, 64, 4), (1, 256, 1), (1, 32, 8), (2, 32, 32)],
        *[(4, 128, 1), (8, 32, 8), (8, 256, 1), (16, 32, 4)],
    ),
)
def dedisperse(channels: int, trials: int, samples: int, items: int, x: int, y: int) -> Launch:
    """A delay grows with the trial, and with the inverse square of the channel's frequency."""
    pitch = samples + 4 * trials

    def prepare(powers: Tensor, delays: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        lags = (torch.linspace(1, 0.5, channels) ** -2 - 1) * 4 / 3
        return powers, delays.copy_(torch.arange(trials)[:, None] * lags), out

    def reference(powers: Tensor, delays: Tensor, out: Tensor) -> Tensor:
        total = torch.zeros_like(out)
        for row, delay in zip(powers, delays.T.long(), strict=True):
            total += row.unfold(0, samples, 1)[delay]
        return total

    grid = cdiv(samples, items * x), cdiv(trials, y)
    function = cuda_call(PHYSICS, f"dedisperse<{items}>", grid, (x, y), channels, trials, samples, pitch)
    inputs = [Array((channels, pitch), torch.uint8, range(256)), Array((trials, channels), INT, range(1))]
    work = channels * trials * samples
    return Launch(function, [*inputs, output(trials, samples)], reference, work, "int32", None, prepare, 1e-6)
