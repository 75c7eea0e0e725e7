"""A control for `live` that goes through a sequence: Back, Next, and a slider as wide as the page."""

import ipywidgets
import traitlets


class Stepper(ipywidgets.HBox, ipywidgets.ValueWidget):
    """`value` runs from 0 to `last`. The sequence's length may change while the view is open."""

    value = traitlets.Int(0)
    last = traitlets.Int(0)
    description = traitlets.Unicode()
    continuous_update = traitlets.Bool(True)

    def __init__(self, value: int = 0) -> None:
        slider = ipywidgets.IntSlider()
        back, forward = (ipywidgets.Button(description=label) for label in ("Back", "Next"))
        super().__init__([back, forward, slider], value=max(value, 0), last=max(value, 0))
        self.add_class("wb-stepper")
        for ours, its in ("last", "max"), ("description",) * 2, ("continuous_update",) * 2:
            traitlets.dlink((self, ours), (slider, its))
        traitlets.link((self, "value"), (slider, "value"))
        back.on_click(lambda _: self.go(self.value - 1))
        forward.on_click(lambda _: self.go(self.value + 1))

        def mark_the_ends(_: object = None) -> None:
            back.disabled, forward.disabled = self.value <= 0, self.value >= self.last

        self.observe(mark_the_ends, ["value", "last"])
        mark_the_ends()

    def go(self, value: int) -> None:
        self.value = max(0, min(value, self.last))

    def among(self, count: int) -> int:
        """Make the sequence `count` long, and return the place in it."""
        self.last = count - 1
        self.go(self.value)
        return self.value
