"""Live views: a function of a few settings, with a control for each and its result kept up to date."""

import inspect
import time
from collections.abc import Callable, Iterable, Mapping

import ipywidgets
from IPython.display import display

import workbench as wb
from workbench.layout import Displayed
from workbench.viz import bundles
from workbench.viz.debug.faults import fault
from workbench.viz.layouts.display import show
from workbench.viz.notes import aside, note
from workbench.viz.widgets.scripted import view_of
from workbench.viz.widgets.slots import Slot, fill

SLOW_SECONDS = 0.15  # a slower function waits for the slider's release, and dims its result while it works
BUTTON_CHARACTERS = 64  # longer lists of choices become a menu
_STYLE = f"<style>{bundles.asset('controls.css')}</style>"


def slider(values: Iterable[object] | Mapping[str, object]) -> ipywidgets.SelectionSlider:
    """A slider over given values, such as powers of two, for `live`."""
    return ipywidgets.SelectionSlider(options=_options(values))


def live(function: Callable[..., object], /, **controls: object) -> "LiveView":
    """Call `function` with a control for each keyword, and show what it returns.

    | Keyword's value | Control |
    |---|---|
    | a `range`, or `viz.slider(values)` | slider |
    | a list, or a dict from label to value | buttons, or a menu if there are many |
    | a string | text box |
    | True or False | check box |
    | any ipywidget with a `value` | itself |

    Sliders, buttons and menus start at the function's default for their parameter, or else at their first value.
    The function returns a grid, a layout, a chart, a table, a sentence, or a list of them. If it raises `ValueError`,
    or a kernel fails to compile or faults, the view shows the message and waits for another setting.
    A slow function can yield a quick result and then the whole one. Each is shown as it comes.
    """
    return LiveView(function, controls)


class LiveView:
    """What `live` returns. `result` is the function's last result, or None if `error` says why there is none."""

    def __init__(self, function: Callable[..., object], controls: Mapping[str, object]) -> None:
        self.function = function
        signature = inspect.signature(function)
        signature.bind(**controls)
        defaults = {name: p.default for name, p in signature.parameters.items() if p.default is not p.empty}
        self.controls = {name: _control(name, spec, defaults) for name, spec in controls.items()}
        self.result: object = None
        self.error: str | None = None
        self._parts: list[object] = []
        self._slots: list[Slot] = []
        self._slow = self._held = False
        self._status = ipywidgets.HTML().add_class("wb-status")
        bar = ipywidgets.Box(list(self.controls.values())).add_class("wb-controls")
        style = ipywidgets.HTML(_STYLE).add_class("wb-status").add_class("wb-style")
        self._head = ipywidgets.VBox([style, bar, self._status])
        self._run()
        for control in self.controls.values():
            control.observe(lambda _: None if self._held else self._run(), "value")

    @property
    def values(self) -> dict[str, object]:
        return {name: control.value for name, control in self.controls.items()}

    def set(self, **values: object) -> object:
        """Move controls as a reader would, run the function once, and return its result."""
        for name, value in values.items():
            if name not in self.controls:
                raise ValueError(f"There is no control {name!r}, only {', '.join(self.controls)}.")
            _check_choice(name, self.controls[name], value)
        self._held = True
        try:
            for name, value in values.items():
                self.controls[name].value = value
        finally:
            self._held = False
        self._run()
        return self.result

    def _run(self) -> None:
        self._flag("wb-busy", self._slow)
        started, status = time.perf_counter(), ""
        try:
            results, shown = self.function(**self.values), list[object]()
            for result in results if inspect.isgenerator(results) else [results]:
                self.result, self.error, self._parts = result, None, _parts(result)
                fill(self._slots, self._parts, shown)
                self._flag("wb-busy", False)
                shown = self._parts
        except Exception as error:
            expected = isinstance(error, (ValueError, wb.CompileError, wb.KernelFault))
            self.result, self.error = None, str(error) if expected else f"{type(error).__name__}: {error}"
            status = (fault(error) if isinstance(error, wb.KernelFault) else note(self.error, "bad")).html
            if not expected:
                raise
        finally:
            self._status.value = status
            self._flag("wb-stale", self.error is not None)
            self._flag("wb-busy", False)
        if self.error is None:
            self._slow = time.perf_counter() - started > SLOW_SECONDS
            for control in self.controls.values():
                if control.has_trait("continuous_update"):
                    control.continuous_update = not self._slow

    def _flag(self, name: str, on: bool) -> None:
        for slot in self._slots:
            slot.add_class(name) if on else slot.remove_class(name)

    def _ipython_display_(self) -> None:
        """Each part is an output of its own, so that each keeps a static form of its own kind."""
        if not self._slots:
            self._slots = [Slot().add_class("wb-slot") for _ in self._parts or [None]]
            fill(self._slots, self._parts)
            self._flag("wb-stale", self.error is not None)
        status = self._status.value
        head = bundles.controls(self._settings(), *[{"text/html": status}] * bool(status))
        head |= {"text/plain": repr(self), "text/html": aside(repr(self)) + status}
        display(head | view_of(self._head), raw=True)
        for slot in self._slots:
            display(slot.bundle() if self.error is None else {"text/plain": ""} | view_of(slot), raw=True)

    def _settings(self) -> list[tuple[str, str]]:
        return [(control.description, _reading(control)) for control in self.controls.values()]

    def __repr__(self) -> str:
        return " · ".join(["Live view", *(f"{name}: {reading}" for name, reading in self._settings())])


def _reading(control: ipywidgets.ValueWidget) -> str:
    if isinstance(control, ipywidgets.Password):
        return "(hidden)"
    shown = getattr(control, "label", control.value)
    return ("on" if shown else "off") if isinstance(shown, bool) else str(shown)


def _parts(result: object) -> list[object]:
    if type(result) in (list, tuple):
        return [part for item in result for part in _parts(item)]  # type: ignore[attr-defined]
    if isinstance(result, Displayed):
        return [show(result)]
    return [] if result is None else [note(result) if isinstance(result, str) else result]


def _options(values: Iterable[object] | Mapping[str, object]) -> list[tuple[str, object]]:
    if isinstance(values, Mapping):
        return list(values.items())
    return [(" \N{MULTIPLICATION SIGN} ".join(map(str, v)) if type(v) is tuple else str(v), v) for v in values]


def _control(name: str, spec: object, defaults: Mapping[str, object]) -> ipywidgets.ValueWidget:
    if isinstance(spec, bool):
        control = ipywidgets.Checkbox(spec, indent=False)
    elif isinstance(spec, str):
        control = ipywidgets.Text(spec)
    elif isinstance(spec, range):
        control = slider(spec)
    elif isinstance(spec, ipywidgets.ValueWidget):
        control = spec
    elif isinstance(spec, Iterable):
        options = _options(spec)
        short = sum(len(label) + 3 for label, _ in options) <= BUTTON_CHARACTERS
        control = (ipywidgets.ToggleButtons if short else ipywidgets.Dropdown)(options=options)
    else:
        raise ValueError(f"Control {name!r} needs a range, a list, a dict, a string or a bool, not {spec!r}.")
    if name in defaults and control.has_trait("options"):
        _check_choice(name, control, defaults[name])
        control.value = defaults[name]
    control.description = control.description or name.replace("_", " ")
    return control.add_class("wb-control")


def _check_choice(name: str, control: ipywidgets.ValueWidget, value: object) -> None:
    choices = [option[1] if type(option) is tuple else option for option in getattr(control, "options", ())]
    if choices and value not in choices:
        raise ValueError(f"Control {name!r} has no setting {value!r}, only {', '.join(map(repr, choices))}.")
