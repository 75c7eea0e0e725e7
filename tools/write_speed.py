"""Fills the tables of docs/speed.md and the README from the recordings of `workbench bench`.

    python tools/write_speed.py

A table stands between `<!-- FORM GROUP ... -->` and `<!-- end -->`, where FORM is a name in `FORMS`. All the rest of
the pages is written by hand.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from workbench.profiling import bench
from workbench.profiling.bench.results import rate
from workbench.profiling.results import units

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
README = Path(__file__).parents[1] / "README.md"
BLOCK = re.compile(r"<!-- (\w+) ([\w -]+) -->\n.*?<!-- end -->", re.DOTALL)

# The README's rows: the work, its heading in docs/speed.md, and the name of its peer. Without one, a case has its best.
HEADLINES = {
    "layers": ("bf16 GEMM", "bf16-products", "cuBLAS"),
    "bmm": ("Batches of bf16 GEMMs", "batches", "torch.bmm"),
    "mma": ("bf16 GEMM as cards without wgmma run it", "without-wgmma", "cuBLAS"),
    "fp8-shapes": ("FP8 with block scales", "fp8", "DeepGEMM"),
    "fp4": ("4-bit weights, up to 32 tokens", "4-bit-weights", "Marlin"),
    "fp4-prefill": ("4-bit weights, from 512 tokens", "4-bit-weights", "cuBLAS bf16"),
    "attention-models": ("Attention", "attention", "FlashAttention-3"),
    "attention-peaked": ("Attention, peaked logits", "attention", "FlashAttention-3"),
    "few-queries": ("Attention, 1 to 16 queries", "decoding", None),
    "mla-shapes": ("MLA decode, paged", "decoding", "FlashMLA"),
    "sparse-shapes": ("2:4 sparse weights", "24-sparsity", "cuSPARSELt"),
}


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]], words: int = 1) -> str:
    """The first columns hold `words`, and the others figures."""
    head, *body = ("| " + " | ".join(line) + " |" for line in (header, *lines))
    return "\n".join([head, "|" + "---|" * words + "--:|" * (len(header) - words), *body])


def rows(results: list[bench.Result]) -> str:
    """A line for each row, and a column for each peer."""
    table = pd.concat([result.table.assign(group=result.name) for result in results])
    peers = [peer for peer in table["peer"].unique() if peer]
    lines = []
    for _, races in table.groupby(["group", "work"], sort=False):
        ours, speeds = races.iloc[0], dict(zip(races["peer"], races["speedup"], strict=True))
        share = "" if pd.isna(ours.share) else f"{ours.share:.0%}"
        against = [f"{speeds[peer]:.2f}" if peer in speeds else "" for peer in peers]
        lines.append([ours.work, units.seconds(ours.seconds), rate(ours), share, *against])
    return _markdown(["Work", "Time", "Rate", "Roofline", *peers], lines)


def summary(results: list[bench.Result]) -> str:
    return " ".join(sentence for result in results for sentence in result.summary)


def best(results: list[bench.Result]) -> str:
    """The same against whichever peer is fastest in each row."""
    speeds = pd.concat([result.table.groupby("work")["speedup"].min() for result in results])
    worst, mean, most = speeds.min(), geometric_mean(speeds), speeds.max()
    return f"Against each row's fastest peer: worst {worst:.2f}, geometric mean {mean:.2f}, best {most:.2f}."


def steps(results: list[bench.Result]) -> str:
    """A line for each contender, and a column for each row."""
    races = {label: timings for result in results for label, timings in result.rows.items()}
    names = [timing.name for timing in next(iter(races.values()))]
    lines = [[name, *(f"{timings[name].tflops:.0f}" for timings in races.values())] for name in names]
    return _markdown(["TFLOP/s", *races], lines)


def times(results: list[bench.Result]) -> str:
    """A line for each row, and a column for each contender."""
    races = {label: timings for result in results for label, timings in result.rows.items()}
    lines = [[label, *(units.seconds(timing.seconds) for timing in timings)] for label, timings in races.items()]
    return _markdown(["Work", *(timing.name for timing in next(iter(races.values())))], lines)


def roofline(results: list[bench.Result]) -> str:
    memory, *products = results[0].roofline.timings
    figures = [units.scaled(memory.bytes_per_second or 0, "B/s"), *(f"{t.tflops:,.0f} TFLOP/s" for t in products)]
    return _markdown([timing.name for timing in (memory, *products)], [figures])


def headlines(results: list[bench.Result]) -> str:
    """A line for each group, over all its rows that have the peer."""
    lines = []
    for result in results:
        (work, heading, peer), table = HEADLINES[result.name], result.table
        races = table[table["peer"] == peer] if peer else table
        speeds = races.groupby("work")["speedup"].min()
        against = peer or "The best of " + ", ".join(races["peer"].unique())
        figures = (f"{figure(speeds):.2f}" for figure in (min, geometric_mean, max))
        lines.append([f"[{work}](docs/speed.md#{heading})", against, str(len(speeds)), *figures])
    return _markdown(["Work", "Peer", "Cases", "Worst", "Mean", "Best"], lines, words=2)


def where(results: list[bench.Result]) -> str:
    return results[0].where


FORMS: dict[str, Callable[[list[bench.Result]], str]] = {
    form.__name__: form for form in (rows, summary, best, steps, times, roofline, headlines, where)
}


def filled(page: str) -> str:
    def block(match: re.Match[str]) -> str:
        form, groups = match.groups()
        text = FORMS[form]([bench.recorded(name) for name in groups.split()])
        return f"<!-- {form} {groups} -->\n\n{text}\n\n<!-- end -->"

    return BLOCK.sub(block, page)


if __name__ == "__main__":
    for page in PAGE, README:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
