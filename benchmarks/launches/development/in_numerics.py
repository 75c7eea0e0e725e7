"""The families of numerics.cu. `per_sm` caps a grid at so many blocks for each of 132 SMs."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import capped_grid, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
NUMERICS, INT, KEYS = "development/numerics", torch.int32, range(1 << 30)


@FAMILIES.add(
    table("side real", (2000, "double"), (256, "float"), (4096, "float"), (10, "double")),
    table("x y", (16, 16), (8, 8), (32, 1), (32, 4), (32, 16), (64, 2), (128, 1), (512, 1)),
)
def lattice_flow(side: int, real: str, x: int, y: int) -> Launch:
    def reference(old: Tensor, _: Tensor) -> Tensor:
        steps = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
        f = torch.stack([plane.roll(step, (0, 1)) for plane, step in zip(old, steps, strict=True)])
        down, right = old.new_tensor(steps).T[..., None, None]
        density = f.sum(0)
        u, v = (right * f).sum(0) / density, (down * f).sum(0) / density
        along, weights = right * u + down * v, 4 / 9 / 4 ** (down.abs() + right.abs())
        return f + 1.2 * (weights * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u * u + v * v)) - f)

    function = cuda_call(NUMERICS, f"lattice_flow<{real}>", (cdiv(side, x), cdiv(side, y)), (x, y), side)
    shape, dtype = (9, side, side), getattr(torch, real)
    arrays = [Array(shape, dtype, "uniform"), output(*shape, dtype=dtype)]
    return Launch(function, arrays, reference, 130 * side**2, "fp32" if real == "float" else "fp64")


@FAMILIES.add(
    table("side neighbours", (64, 72), (16, 72), (100, 48), (5, 6)), product(unroll=(1, 4), threads=(64, 128, 256, 512))
)
def pair_forces(side: int, neighbours: int, unroll: int, threads: int) -> Launch:
    """The atoms lie near the sites of a cubic lattice. An atom's list is drawn from the 124 sites around it."""
    n = side**3

    def prepare(jitter: Tensor, draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        atom, around = torch.arange(n, device=draws.device), (draws + (draws >= 62)).sort(0).values
        sites = torch.stack([atom % side, atom // side % side, atom // side**2, 0 * atom], 1)
        apart = around % 5 - 2 + (around // 5 % 5 - 2) * side + (around // 25 - 2) * side**2
        return 1.1 * sites + 0.2 * jitter, ((atom + apart) % n).int(), out

    def reference(places: Tensor, lists: Tensor, _: Tensor) -> Tensor:
        apart = places[:, :3] - places[:, :3][lists]
        square = apart.square().sum(-1, keepdim=True)
        return functional.pad((apart * (square < 6.25) * (48 / square**7 - 24 / square**4)).sum(0), (0, 1))

    function = cuda_call(NUMERICS, f"pair_forces<{unroll}>", cdiv(n, threads), threads, n, neighbours)
    arrays = [Array((n, 4), fill="uniform"), Array((neighbours, n), INT, range(124)), output(n, 4)]
    return Launch(function, arrays, reference, 20 * n * neighbours, prepare=prepare, outliers=0.0001)


@FAMILIES.add(
    table("systems n", (8192, 512), (128, 256), (16384, 1024), (2, 64)),
    product(fast=(0, 1), threads=(32, 64, 128, 256)),
)
def cyclic_reduction(systems: int, n: int, fast: int, threads: int) -> Launch:
    def reference(lower: Tensor, diagonal: Tensor, upper: Tensor, sides: Tensor, _: Tensor) -> Tensor:
        x = sides / diagonal
        for _round in range(20):  # The diagonal is heavy, so Jacobi's iteration converges.
            padded = functional.pad(x, (1, 1))
            x = (sides - lower * padded[:, :-2] - upper * padded[:, 2:]) / diagonal
        return x

    return Launch(
        cuda_call(NUMERICS, f"cyclic_reduction<{fast}>", systems, threads, n, shared=32 * n),
        [*[Array((systems, n), fill="uniform")] * 3, Array((systems, n)), output(systems, n)],
        reference,
        12 * systems * n * (n.bit_length() - 1),
        prepare=lambda lower, diagonal, *others: (lower, diagonal + 3, *others),
    )


@FAMILIES.add(
    table("paths steps", (1_000_000, 64), (10_000, 12), (2_000_000, 252), (100, 4)),
    product(fast=(0, 1), per_sm=(2, 0), threads=(128, 512)),
)
def asian_option(paths: int, steps: int, fast: int, per_sm: int, threads: int) -> Launch:
    def reference(seeds: Tensor, out: Tensor) -> Tensor:
        state, price, total = seeds.long(), torch.full_like(out, 100), torch.zeros_like(out)
        for _step in range(0, steps, 2):
            first = (1664525 * state + 1013904223) & 0xFFFFFFFF
            state = (1664525 * first + 1013904223) & 0xFFFFFFFF
            u, turn = (((bits >> 9) + 0.5) / (1 << 23) for bits in (first, state))
            radius = 0.2 * (-2 * u.log() / steps).sqrt()
            for side in (2 * torch.pi * turn).sin(), (2 * torch.pi * turn).cos():
                price *= (0.03 / steps + radius * side).exp()
                total += price
        return (total / steps - 100).relu()

    function = cuda_call(NUMERICS, f"asian_option<{fast}>", capped_grid(paths, threads, per_sm), threads, paths, steps)
    return Launch(function, [Array((paths,), INT, KEYS), output(paths)], reference, 12 * paths * steps)


@FAMILIES.add(
    table("pairs length", (200_000, 64), (5000, 16), (300_000, 100), (40, 8)),
    product(shared=(0, 1), threads=(32, 64, 128, 256)),
)
def edit_distance(pairs: int, length: int, shared: int, threads: int) -> Launch:
    def reference(a: Tensor, b: Tensor, _: Tensor) -> Tensor:
        at = torch.arange(length + 1, dtype=torch.int16, device=a.device)[:, None]
        row, letters = at.expand(-1, pairs), b.T.contiguous()
        for letter in a.T.contiguous():
            row = torch.cat([row[:1] + 1, (row[1:] + 1).minimum(row[:-1] + (letter != letters))])
            row = (row - at).cummin(0).values + at  # Insertions run along the row, at 1 each.
        return row[-1]

    name, room = f"edit_distance<{length}, {shared}>", 4 * length * threads * shared
    function = cuda_call(NUMERICS, name, cdiv(pairs, threads), threads, pairs, shared=room)
    arrays = [*[Array((pairs, length), torch.uint8, range(4))] * 2, output(pairs, dtype=INT)]
    return Launch(function, arrays, reference, 5 * pairs * length**2, "int32")


@FAMILIES.add(table("n", 4_000_000, 50_000, 16_000_000, 300), product(items=(4, 1, 16, 64), threads=(128, 512)))
def merge(n: int, items: int, threads: int) -> Launch:
    return Launch(
        cuda_call(NUMERICS, f"merge<{items}>", cdiv(2 * n, items * threads), threads, n),
        [*[Array((n,), INT, KEYS)] * 2, output(2 * n, dtype=INT)],
        lambda a, b, _: torch.cat([a, b]).sort().values,
        2 * n,
        "int32",
        prepare=lambda a, b, out: (a.sort().values, b.sort().values, out),
    )


@FAMILIES.add(
    table("vertices degree percent", (2_000_000, 16, 20), (50_000, 6, 5), (500_000, 100, 40), (90, 4, 30)),
    product(lanes=(1, 4, 8, 32), threads=(128, 512)),
)
def expand_frontier(vertices: int, degree: int, percent: int, lanes: int, threads: int) -> Launch:
    """The degrees are about exponential. `percent` of the vertices are the frontier, and half are unvisited."""
    edges = vertices * degree

    def prepare(cuts: Tensor, targets: Tensor, draws: Tensor, reached: Tensor) -> tuple[Tensor, ...]:
        starts = functional.pad(functional.pad(cuts.sort().values, (1, 0)), (0, 1), value=edges)
        return starts, targets, (draws < percent).int() - (draws >= 50).int(), reached

    def reference(starts: Tensor, targets: Tensor, levels: Tensor, reached: Tensor) -> Tensor:
        followed = targets[(levels == 1).repeat_interleave(starts.diff())]
        return reached.index_fill(0, followed.long(), 1) * (levels < 0)

    function = cuda_call(NUMERICS, f"expand_frontier<{lanes}>", cdiv(vertices * lanes, threads), threads, vertices, 1)
    graph = [Array((vertices - 1,), INT, range(edges)), Array((edges,), INT, range(vertices))]
    arrays = [*graph, Array((vertices,), INT, range(100)), Array((vertices,), INT, range(1))]
    used = edges * percent // 100
    return Launch(function, arrays, reference, used, "int32", 4 * (3 * vertices + used), prepare)


@FAMILIES.add(table("n", 1 << 24, 1 << 17, 1 << 26, 4096), product(match=(1, 0), warps=(8, 4, 16, 32)))
def radix_pass(n: int, match: int, warps: int) -> Launch:
    def reference(keys: Tensor, _: Tensor) -> Tensor:
        tiles = keys.view(-1, 4096)
        return tiles.gather(1, (tiles & 255).argsort(dim=1, stable=True)).flatten()

    function = cuda_call(NUMERICS, f"radix_pass<{warps}, {match}>", n // 4096, 32 * warps)
    return Launch(function, [Array((n,), INT, KEYS), output(n, dtype=INT)], reference, 10 * n, "int32")
