"""The families of queries.cu."""

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from ..calls import cuda_call
from ..families import Array, Families, Launch, output, product, table

FAMILIES = Families("cuda")
QUERIES, INT, BYTE, WORDS = "held_out/queries", torch.int32, torch.uint8, range(-(1 << 31), (1 << 31) - 1)


@FAMILIES.add(
    table("n rows bits", (6_000_000, 1_200_000, 21), (150_000, 15_000, 15), (30_000_000, 8_000_000, 24), (60, 40, 6)),
    product(lanes=(1, 2, 4, 8), threads=(128, 512)),
)
def hash_join(n: int, rows: int, bits: int, lanes: int, threads: int) -> Launch:
    """The table holds the even keys below twice `rows`, so half of the searches find theirs."""

    def prepare(slots: Tensor, keys: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        index = torch.arange(rows, device=out.device)
        mixed = 2 * index * 0x2C1B3C6D & 0xFFFFFFFF
        homes, order = (((mixed ^ mixed >> 15) * 0x297A2D39 & 0xFFFFFFFF) >> (32 - bits)).sort(stable=True)
        slots[:, 0] = -1
        slots[(homes - index).cummax(0).values + index, 0] = 2 * order.int()
        return slots, keys, out

    def reference(slots: Tensor, keys: Tensor, _: Tensor) -> Tensor:
        used, values = slots[slots[:, 0] >= 0], slots.new_zeros(2 * rows)
        values[used[:, 0]] = used[:, 1]
        return values[keys]

    function = cuda_call(QUERIES, f"hash_join<{lanes}>", cdiv(n * lanes, threads), threads, n, bits)
    inputs = [Array(((1 << bits) + 256, 2), INT, range(1, 1 << 30)), Array((n,), INT, range(2 * rows))]
    return Launch(function, [*inputs, output(n, dtype=INT)], reference, 10 * n, "int32", prepare=prepare)


@FAMILIES.add(
    table("n percent", (6_001_215, 98), (300_000, 50), (59_986_052, 20), (700, 80)),
    product(registers=(1, 0), items=(8, 64), threads=(128, 512)),
)
def group_totals(n: int, percent: int, registers: int, items: int, threads: int) -> Launch:
    """`percent` of the rows pass the filter."""
    blocks = cdiv(n, items * threads)

    def reference(dates: Tensor, groups: Tensor, quantities: Tensor, prices: Tensor, off: Tensor, _: Tensor) -> Tensor:
        terms = torch.stack([quantities, prices, prices * (1 - off), torch.ones_like(prices)]) * (dates < percent)
        terms, groups = (functional.pad(column, (0, blocks * items * threads - n)) for column in (terms, groups))
        return torch.stack([(terms * (groups == group)).view(4, blocks, -1).sum(2).T for group in range(6)], 1)

    function = cuda_call(QUERIES, f"group_totals<{registers}>", blocks, threads, n, items, percent - 1)
    columns = [Array((n,), INT, range(100)), Array((n,), BYTE, range(6)), *[Array((n,), fill="uniform")] * 3]
    return Launch(function, [*columns, output(blocks, 6, 4)], reference, 6 * n * percent // 100)


@FAMILIES.add(
    table("n bits", (16_000_000, 11), (400_000, 5), (60_000_000, 17), (304, 7)),
    product(items=(4, 1, 2, 8), threads=(128, 1024)),
)
def unpack_column(n: int, bits: int, items: int, threads: int) -> Launch:
    """`n` is a multiple of 8."""

    def reference(words: Tensor, dictionary: Tensor, _: Tensor) -> Tensor:
        pairs = words[1:].long() << 32 | words[:-1].long() & 0xFFFFFFFF
        bit = torch.arange(n, device=words.device) * bits
        return dictionary[pairs[bit >> 5] >> (bit & 31) & ((1 << bits) - 1)]

    function = cuda_call(QUERIES, f"unpack_column<{items}>", cdiv(n, items * threads), threads, n, bits)
    arrays = [Array((n * bits // 32 + 2,), INT, WORDS), Array((1 << bits,), INT, WORDS), output(n, dtype=INT)]
    return Launch(function, arrays, reference, 5 * n, "int32")


@FAMILIES.add(
    table("lines length states", (250_000, 208, 120), (8000, 80, 30), (1_000_000, 400, 500), (40, 32, 12)),
    product(width=(16, 1), shared=(1, 0), threads=(128, 512)),
)
def match_automaton(lines: int, length: int, states: int, width: int, shared: int, threads: int) -> Launch:
    def reference(text: Tensor, moves: Tensor, out: Tensor) -> Tensor:
        state, counts, flat = torch.zeros_like(out), torch.zeros_like(out), moves.flatten().int()
        for letters in (text % 32).T.contiguous():
            state = flat[32 * state + letters]
            counts += state < 8
        return counts

    name, room = f"match_automaton<{width}, {shared}>", 64 * states * shared
    function = cuda_call(QUERIES, name, cdiv(lines, threads), threads, lines, length, states, shared=room)
    inputs = [Array((lines, length), BYTE, range(97, 123)), Array((states, 32), torch.int16, range(states))]
    return Launch(function, [*inputs, output(lines, dtype=INT)], reference, 4 * lines * length, "int32")


@FAMILIES.add(
    table("n degree band", (200_000, 14, 128), (10_000, 6, 64), (600_000, 22, 128), (30, 4, 12)),
    product(search=(0, 1), lanes=(8, 1, 4, 32)),
)
def triangle_counts(n: int, degree: int, band: int, search: int, lanes: int) -> Launch:
    """A vertex has edges to some of the next `band`: `degree` on average, and up to about three times as many."""

    def prepare(draws: Tensor, weights: Tensor, out: Tensor) -> tuple[Tensor, ...]:
        ends = torch.arange(n, dtype=INT, device=out.device)[:, None] + torch.arange(band, device=out.device).int() + 1
        linked = (draws < 256 * 3 * degree / band * weights.square()) & (ends < n)
        return functional.pad(linked.sum(1).cumsum(0), (1, 0)).int(), ends[linked], out

    def reference(starts: Tensor, targets: Tensor, out: Tensor) -> Tensor:
        sources = torch.repeat_interleave(starts.diff().long())
        linked, counts = out.new_zeros(n + band, band, dtype=BYTE), torch.zeros_like(out)
        linked[sources, targets - sources - 1] = 1
        for hop in range(1, band):
            counts += linked[:n, hop - 1] * (linked[:n, hop:] & linked[hop : n + hop, :-hop]).sum(1, dtype=BYTE)
        return counts

    function = cuda_call(QUERIES, f"triangle_counts<{lanes}, {search}>", cdiv(n * lanes, 256), 256, n)
    arrays = [Array((n, band), BYTE, range(256)), Array((n, 1), fill="uniform"), output(n, dtype=INT)]
    return Launch(function, arrays, reference, 4 * n * degree**2, "int32", 4 * n * (degree + 2), prepare)


@FAMILIES.add(
    table("rows length", (1500, 10_000), (100, 3000), (400, 150_000), (2, 300)),
    product(items=(4, 1, 2, 8), warps=(4, 16)),
)
def segmented_scan(rows: int, length: int, items: int, warps: int) -> Launch:
    """A segment is 50 long on average."""

    def reference(values: Tensor, heads: Tensor, _: Tensor) -> Tensor:
        sums = values.cumsum(1, dtype=INT)
        return sums - ((sums - values) * heads).cummax(1).values

    shape = rows, length
    return Launch(
        cuda_call(QUERIES, f"segmented_scan<{items}, {warps}>", rows, 32 * warps, length),
        [Array(shape, INT, range(100)), Array(shape, BYTE, range(50)), output(*shape, dtype=INT)],
        reference,
        2 * rows * length,
        "int32",
        prepare=lambda values, draws, out: (values, (draws == 0).to(BYTE), out),
    )


@FAMILIES.add(table("n", 750_000, 16_384, 4_000_000, 70), product(coalesced=(0, 1), threads=(64, 128, 256, 512)))
def chacha20(n: int, coalesced: int, threads: int) -> Launch:
    """The text is `n` times 64 bytes."""

    def rotated(words: Tensor, bits: int) -> Tensor:
        return words << bits | words >> (32 - bits) & ((1 << bits) - 1)

    def reference(start: Tensor, plain: Tensor, _: Tensor) -> Tensor:
        initial = start[:, None].repeat(1, n)
        initial[12] = torch.arange(n, device=start.device)
        a, b, c, d = initial.split(4)
        for turn in (-1, 1) * 10:
            for first, second in (16, 12), (8, 7):
                a = a + b
                d = rotated(d ^ a, first)
                c = c + d
                b = rotated(b ^ c, second)
            b, c, d = b.roll(turn, 0), c.roll(2, 0), d.roll(-turn, 0)
        return plain ^ (torch.cat([a, b, c, d]) + initial).T

    room = 80 * threads * coalesced
    function = cuda_call(QUERIES, f"chacha20<{coalesced}>", cdiv(n, threads), threads, n, shared=room)
    arrays = [Array((16,), INT, WORDS), Array((n, 16), INT, WORDS), output(n, 16, dtype=INT)]
    return Launch(function, arrays, reference, 992 * n, "int32")
