"""The families of graphics.cu."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import capped_grid, cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
GRAPHICS, INT, BYTE = "held_out/graphics", torch.int32, torch.uint8


@FAMILIES.add(
    table("height width radius", (1080, 1920, 5), (480, 640, 2), (2160, 3840, 7), (9, 14, 2)),
    table(
        "x y shared", (16, 16, 1), (8, 8, 1), (32, 8, 1), (32, 32, 1), (8, 8, 0), (16, 16, 0), (32, 4, 0), (256, 1, 0)
    ),
)
def bilateral_filter(height: int, width: int, radius: int, x: int, y: int, shared: int) -> Launch:
    def reference(image: Tensor, _: Tensor) -> Tensor:
        padded = functional.pad(image[None], (radius,) * 4, "replicate")[0]
        total, weights = torch.zeros_like(image), torch.zeros_like(image)
        for top, left in itertools.product(range(2 * radius + 1), repeat=2):
            other, square = padded[top : top + height, left : left + width], (top - radius) ** 2 + (left - radius) ** 2
            weight = (-2 * square / radius**2 - 12 * (other - image).square()).exp()
            total.addcmul_(weight, other)
            weights += weight
        return total / weights

    grid, room = (cdiv(width, x), cdiv(height, y)), 4 * (x + 2 * radius) * (y + 2 * radius) * shared
    function = cuda_call(GRAPHICS, f"bilateral_filter<{shared}>", grid, (x, y), height, width, radius, shared=room)
    arrays = [Array((height, width), fill="uniform"), output(height, width)]
    return Launch(function, arrays, reference, 9 * height * width * (2 * radius + 1) ** 2)


@FAMILIES.add(
    table("height width shifts", (375, 1242, 64), (240, 320, 16), (1080, 1920, 128), (9, 20, 4)),
    product(rows=(2, 1, 4, 8), y=(2, 8)),
)
def stereo_match(height: int, width: int, shifts: int, rows: int, y: int) -> Launch:
    """The census has 24 bits."""

    def reference(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
        ones = left.new_tensor([bits.bit_count() for bits in range(4096)])
        best = torch.full_like(out, 1 << 30)
        for shift in range(shifts):
            apart = left ^ right[:, shift : shift + width + 4]
            costs = ones[apart & 4095] + ones[apart >> 12]
            costs = sum(costs[i : i + height] for i in range(5))
            best = best.minimum(256 * sum(costs[:, i : i + width] for i in range(5)) + shift)
        return best & 255

    grid = cdiv(width, 32), cdiv(height, rows * y)
    function = cuda_call(GRAPHICS, f"stereo_match<{rows}>", grid, (32, y), height, width, shifts)
    images = [Array((height + 4, width + 4 + extra), INT, range(1 << 24)) for extra in (0, shifts)]
    arrays = [*images, output(height, width, dtype=INT)]
    return Launch(function, arrays, reference, 12 * height * width * shifts, "int32")


@FAMILIES.add(
    table("side pixels", (256, 800), (64, 256), (400, 1400), (12, 10)),
    table("x y", (16, 16), (8, 4), (8, 8), (4, 32), (16, 8), (32, 4), (32, 16), (128, 1)),
)
def volume_render(side: int, pixels: int, x: int, y: int) -> Launch:
    """The cloud is a lattice of rough blobs with empty space between them."""

    def prepare(noise: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        c = torch.linspace(-1, 1, side, device=noise.device)
        a, b = c[:, None, None], c[:, None]
        blobs = ((5 * a).sin() * (6 * b).sin() * (7 * c).sin() - 0.1).relu() * (a * a + b * b + c * c < 0.8)
        return (blobs * noise).to(BYTE), image

    def reference(volume: Tensor, image: Tensor) -> Tensor:
        u = (2 * torch.arange(pixels, device=image.device) + 1) / pixels - 1
        v, densities = u[:, None], volume[None, None] / 255
        reach = (1 - u * u - v * v).relu().sqrt()
        right, up, ahead = u.new_tensor([[0.8, 0, -0.6], [-0.168, 0.96, -0.224], [0.576, 0.28, 0.768]])
        starts = (u[..., None] * right + v[..., None] * up - reach[..., None] * ahead)[None, None]
        light, glow = torch.ones_like(image), torch.zeros_like(image)
        for step in range(side):
            density = functional.grid_sample(densities, starts + 2 * step / side * ahead, align_corners=True)[0, 0, 0]
            absorbed = -light * (-50 / side * density).expm1() * ((reach > step / side) & (light > 0.02))
            glow.addcmul_(absorbed, density)
            light -= absorbed
        return glow

    function = cuda_call(GRAPHICS, "volume_render", (cdiv(pixels, x), cdiv(pixels, y)), (x, y), side, pixels)
    arrays = [Array((side,) * 3, BYTE, range(180, 256)), output(pixels, pixels)]
    return Launch(function, arrays, reference, 18 * side * pixels**2, prepare=prepare, tolerance=0.005, outliers=0.001)


@FAMILIES.add(
    table("n bones", (2_000_000, 128), (60_000, 64), (12_000_000, 256), (150, 12)),
    product(shared=(0, 1), per_sm=(0, 4), threads=(128, 512)),
)
def skinning(n: int, bones: int, shared: int, per_sm: int, threads: int) -> Launch:
    """Each run of 500 vertices draws its joints from 8 neighbouring bones."""

    def prepare(rest: Tensor, draws: Tensor, weights: Tensor, noise: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        joints = (torch.arange(n, device=out.device)[:, None] // 500 + draws) % bones
        matrices = torch.eye(3, 4, device=out.device) + 0.1 * noise
        return rest, joints.to(BYTE), weights / weights.sum(1, keepdim=True), matrices, out

    def reference(rest: Tensor, joints: Tensor, weights: Tensor, matrices: Tensor, _: Tensor) -> Tensor:
        blend = sum(weights[:, i, None, None] * matrices[joints[:, i].long()] for i in range(4))
        place, normal = ((blend[..., :3] * rest[:, None, i]).sum(-1) for i in range(2))
        return torch.stack([place + blend[..., 3], functional.normalize(normal)], 1)

    grid = capped_grid(n, threads, per_sm)
    function = cuda_call(GRAPHICS, f"skinning<{shared}>", grid, threads, n, bones, shared=48 * bones * shared)
    mesh = [Array((n, 2, 3)), Array((n, 4), BYTE, range(8)), Array((n, 4), fill="uniform")]
    return Launch(function, [*mesh, Array((bones, 3, 4)), output(n, 2, 3)], reference, 135 * n, prepare=prepare)
