"""The simulator's pages name everything that the code has."""

from pathlib import Path

from workbench import sim
from workbench.sim.isa import decode
from workbench.sim.machine import events

DOCS = Path(__file__).parents[2] / "docs"


def test_every_instruction_is_listed_with_its_forms_and_some_check():
    page = (DOCS / "instructions.md").read_text()
    for name, definitions in decode.DEFINITIONS.items():
        assert f"`{name}`" in page and all(d.decode.__doc__.replace("|", "\\|") in page for d in definitions), name
    assert "not run" not in page


def test_every_kind_of_fault_is_explained():
    page = (DOCS / "simulator.md").read_text()
    assert [kind for kind in sim.CURES if f"| `{kind}` |" not in page] == []


def test_every_event_is_listed():
    page = (DOCS / "simulator-inside.md").read_text()
    kinds = [name for name, kind in vars(events).items() if isinstance(kind, type) and issubclass(kind, events.Event)]
    assert [name for name in kinds if f"`{name}`" not in page] == ["Event", "MBarrierEvent"]
