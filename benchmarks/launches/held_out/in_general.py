"""The families of algebra.cu."""

import torch
from torch import Tensor
from triton import cdiv

from ..calls import cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
ALGEBRA, INT, PRIME = "held_out/algebra", torch.int32, 998_244_353


@FAMILIES.add(
    table("batch n", (10_000, 32), (500, 12), (12_000, 64), (2, 10)),
    table("x y pad", (16, 8, 1), (8, 4, 1), (8, 8, 1), (16, 16, 1), (32, 8, 1), (8, 4, 0), (16, 8, 0), (32, 32, 0)),
)
def batched_cholesky(batch: int, n: int, x: int, y: int, pad: int) -> Launch:
    def reference(matrices: Tensor, _: Tensor) -> Tensor:
        a = matrices.clone()
        for k in range(n):
            a[:, k:, k] *= a[:, k, k, None].rsqrt()
            a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, None, k + 1 :, k]
        return a.tril()

    return Launch(
        cuda_call(ALGEBRA, f"batched_cholesky<{n}, {pad}>", batch, (x, y)),
        [Array((batch, n, n), fill="uniform"), output(batch, n, n)],
        reference,
        batch * n**3 // 3,
        prepare=lambda a, out: ((a + a.mT - 1 + n * torch.eye(n, device=a.device)).contiguous(), out),
    )


@FAMILIES.add(
    table("n", 1200, 250, 2100, 20),
    table(
        "side per depth",
        *[(16, 4, 16), (16, 1, 16), (32, 1, 32), (16, 2, 32)],
        *[(8, 4, 8), (8, 8, 8), (16, 8, 8), (32, 4, 16)],
    ),
)
def min_plus(n: int, side: int, per: int, depth: int) -> Launch:
    return Launch(
        cuda_call(ALGEBRA, f"min_plus<{side}, {per}, {depth}>", (cdiv(n, side * per),) * 2, (side, side), n),
        [Array((n, n), fill="uniform"), output(n, n)],
        lambda lengths, _: torch.cat([(rows[..., None] + lengths).amin(1) for rows in lengths.split(32)]),
        2 * n**3,
    )


@FAMILIES.add(
    table("batch n", (1536, 4096), (48, 1024), (4096, 8192), (2, 64)),
    product(shoup=(1, 0), threads=(128, 256, 512, 1024)),
)
def modular_transform(batch: int, n: int, shoup: int, threads: int) -> Launch:
    def prepare(polynomials: Tensor, roots: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        root = pow(3, (PRIME - 1) // n, PRIME)
        powers = torch.tensor([pow(root, i, PRIME) for i in range(n // 2)])
        return polynomials, roots.copy_(torch.stack([powers, (powers << 32) // PRIME], 1).int()), out

    def reference(polynomials: Tensor, roots: Tensor, _: Tensor) -> Tensor:
        terms = polynomials.long()
        for level in range(n.bit_length() - 1):
            a, b = terms.view(batch, 1 << level, 2, -1).unbind(2)
            terms = torch.stack([a + b, (a - b) * roots[:: 1 << level, 0]], 2) % PRIME
        return terms.view(batch, n)

    function = cuda_call(ALGEBRA, f"modular_transform<{shoup}>", batch, threads, n, PRIME, shared=4 * n)
    arrays = [Array((batch, n), INT, range(PRIME)), Array((n // 2, 2), INT, range(1)), output(batch, n, dtype=INT)]
    return Launch(function, arrays, reference, 5 * batch * n * (n.bit_length() - 1), "int32", prepare=prepare)


@FAMILIES.add(
    table("options steps", (4000, 300), (120, 100), (5000, 1000), (2, 36)),
    product(tabled=(0, 1), threads=(32, 64, 128, 512)),
)
def binomial_tree(options: int, steps: int, tabled: int, threads: int) -> Launch:
    def prepare(draws: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        return draws.new_tensor([80, 90, 0.5, 0.15]) + draws * draws.new_tensor([40, 40, 1.5, 0.3]), out

    def reference(terms: Tensor, _: Tensor) -> Tensor:
        spot, strike, years, volatility = terms.double().T
        jump, growth = volatility * (years / steps).sqrt(), (0.04 * years / steps).exp()
        chance = (growth - (-jump).exp()) / (2 * jump.sinh())
        payoffs = strike - spot * (torch.arange(-steps, steps + 1, device=terms.device)[:, None] * jump).exp()
        values = payoffs[::2].relu()
        for step in reversed(range(steps)):
            values = (values[:-1].lerp(values[1:], chance) / growth).maximum(
                payoffs[steps - step : steps + step + 1 : 2]
            )
        return values[0]

    room = 8 * (steps + 1) * (1 + tabled)
    function = cuda_call(ALGEBRA, f"binomial_tree<{tabled}>", options, threads, steps, shared=room)
    arrays = [Array((options, 4), fill="uniform"), output(options)]
    return Launch(function, arrays, reference, 2 * options * steps**2, prepare=prepare, tolerance=0.003)
