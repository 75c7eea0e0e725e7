"""Writes docs/instructions.md from the simulator's table and from what its tests really run."""

import sys
from collections import Counter, defaultdict
from collections.abc import Generator
from pathlib import Path

import pytest

from workbench.sim.isa import decode
from workbench.sim.machine.events import Issue
from workbench.sim.machine.state import Machine
from workbench.sim.report.profile import Profile

ROOT = Path(__file__).parents[1]
#: The tests that compare with hardware, by a part of their name.
EVIDENCE = {
    "test_silicon.py::test_generated": "H100",
    "kernels/test_recordings.py": "H100",
    "test_all_hashes_from_silicon": "RTX PRO 6000",
}
#: Watching every step turns bursts off, so their tests are left out.
CHOSEN = "not damaged and not manual and not test_bursts"
INTRODUCTION = """\
# Instructions that the simulator runs

`python tools/list_instructions.py` writes this page. Any other instruction or qualifier is refused, with its source
line, before the kernel starts, or in a function that is not inlined, at its first call. One that the PTX's
`.target` lacks is refused too, as ptxas refuses it.

Among the refused are textures and surfaces, [some of `tcgen05`](blackwell.md#what-is-left-out), TMA's `.im2col::w`,
interleaved tensor maps, Volta's `mma.m8n8k4` on f16, `multimem`'s bulk copies and FP8 types, and `cvt`'s
`.s2f6x2` and `.ue5m3x2`.

The last column counts the forms, that is, opcodes with their qualifiers, that ran in a test:

- **H100**: in a kernel whose output equals a recording from that card. Approximate forms are held to PTX's error
  bound instead, and any float64 NaN counts as equal to any other.
- **RTX PRO 6000**: in a kernel whose output has the hash that PantheonSim recorded on that card.
- **no hardware**: only against the instruction's definition, or a kernel's known answer.

[The simulator](simulator.md) lists what is not bit-exact.
"""


class Witness:
    """A pytest plugin that notes which opcodes each passing test runs."""

    def __init__(self) -> None:
        self.ran: dict[str, set[str]] = defaultdict(set)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        evidence = next((card for part, card in EVIDENCE.items() if part in item.nodeid), "no hardware")
        subscribe, ran = Profile.subscribe, self.ran[evidence]

        def watched(profile: Profile, machine: Machine) -> None:
            subscribe(profile, machine)
            machine.subscribe(Issue, lambda event: ran.add(event.step.instruction.opcode))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Profile, "subscribe", watched)
            return (yield)


def page(ran: dict[str, set[str]]) -> str:
    ran["no hardware"] -= ran["H100"] | ran["RTX PRO 6000"]
    ran["RTX PRO 6000"] -= ran["H100"]
    rows: dict[str, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, definitions in decode.DEFINITIONS.items():
        for definition in definitions:
            rows[definition.decode.__module__][definition.decode].append(name)

    forms_run = {card: Counter(decode.find(opcode)[1].decode for opcode in ran[card]) for card in ran}
    lines = [INTRODUCTION]
    for module, decoders in sorted(rows.items()):
        summary = str(sys.modules[module].__doc__).partition("\n")[0]
        lines += [
            f"## {module.rpartition('.')[2].replace('_', ' ')}\n\n{summary}\n",
            "| Instructions | Forms | Checked |",
            "|---|---|---|",
        ]
        for decoder, names in decoders.items():
            counts = {card: forms_run[card][decoder] for card in sorted(ran)}
            checked = "; ".join(f"{card}: {count}" for card, count in counts.items() if count) or "not run"
            forms = str(decoder.__doc__).replace("|", "\\|")
            lines.append(f"| {', '.join(f'`{name}`' for name in names)} | {forms} | {checked} |")
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    witness = Witness()
    tests = [
        str(ROOT / "tests" / part)
        for part in ("sim", "frontends/triton", "kernels/test_recordings.py", "kernels/teaching/test_ordering.py")
    ]
    if pytest.main(["-q", "-m", "not long and not gpu", "-k", CHOSEN, *tests], [witness]):
        raise SystemExit("The tests must pass first.")
    if not witness.ran["RTX PRO 6000"]:
        raise SystemExit("Set WORKBENCH_PUBLIC_DATA, so that the SM120 hashes are checked.")
    (ROOT / "docs" / "instructions.md").write_text(page(witness.ran))


if __name__ == "__main__":
    main()
