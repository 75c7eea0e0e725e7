"""Every tip, label and link of the canvas, held to the arrays of random grids."""

import numpy as np
import pytest

from workbench import viz
from workbench.viz.bundles import asset

pytestmark = pytest.mark.browser

# Points at the middle of every cell as a mouse would, and reads the page.
READ_ALL = """async packed => {
    const view = new GridView(document.body, {}), cells = [];
    await view.show(packed);
    for (const panel of view.panels) for (let i = 0; i < panel.rows * panel.cols; i++) {
        const row = Math.floor(i / panel.cols), col = i % panel.cols;
        const {x, y, w, h} = JSON.parse(panel.el.dataset.view), box = panel.canvas.getBoundingClientRect();
        const at = {clientX: box.x + x + (col + 0.5) * w, clientY: box.y + y + (row + 0.5) * h};
        panel.canvas.dispatchEvent(new PointerEvent("pointermove", at));
        view.draw();
        const tip = [...view.tip.children].map(section => [...section.children].map(child => child.textContent));
        cells.push({tip, label: panel.label(row, col), linked: view.panels.map(each => each.linked.length)});
    }
    view.el.remove();
    return cells;
}"""
HARD_FLOATS = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e300, 5e-324, 65504, 0.15625, 1 + 2**-40, 9999.5, 12345, 1e-5, 0.1]


@pytest.fixture(scope="module")
def page(lab):
    with lab.browser.new_page() as page:
        script = asset("packed.js", "fields.js", "canvas.js") + "window.GridView = GridView;"
        page.add_script_tag(content=script, type="module")
        page.wait_for_function("'GridView' in window")
        yield page


def random_arrays(rng, rows, cols):
    makers = {
        "key": lambda shape: rng.integers(0, 6, shape) + rng.choice([0, 1 << 60], shape) * rng.integers(2),
        "signed": lambda shape: rng.integers(-(1 << 62), 1 << 62, shape) >> rng.choice([0, 20, 35, 50, 56]),
        "bits": lambda shape: rng.integers(0, 1 << 64, shape, np.uint64),
        "hex": lambda shape: rng.integers(-300, 300, shape),
        "double": lambda shape: rng.choice([*HARD_FLOATS, *rng.normal(size=6)], shape),
        "single": lambda shape: (rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape)).astype(np.float32),
        "half": lambda shape: (rng.integers(-999, 999, shape) / 64).astype(np.float16),
        "text": lambda shape: rng.choice(["a", "<b>", "é"], shape),
    }
    arrays = {}
    for name, make in makers.items():
        down, across = (size if name == "key" or rng.random() < 0.7 else 1 for size in (rows, cols))
        shape = down, across, rng.integers(1, 4)
        arrays[name] = np.ma.array(make(shape), mask=rng.random(shape) < 0.2)
    return arrays


def at(array, row, col):
    return array[row % array.shape[0], col % array.shape[1]].compressed()


def reads_as(text, values):
    """Whether a tip's text is these values, to the last bit of their own type."""
    items = text.split(", ")
    if values.dtype.kind == "f":
        return np.array(list(map(float, items)), values.dtype).tobytes() == values.tobytes()
    return (items if values.dtype.kind == "U" else [int(item, 0) for item in items]) == values.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_tips_labels_and_links_are_true_to_the_data(page, seed):
    rng = np.random.default_rng(seed)
    data = [random_arrays(rng, *rng.integers(1, 6, 2)) for _ in range(2)]
    label = "\n".join(f"{{{name}}}" for name in data[0])
    fields = [{name: viz.Field(array, hex=name in ("hex", "bits")) for name, array in each.items()} for each in data]
    panels = [viz.Panel(f"P{i}", each, label=label, cell=(20, 20)) for i, each in enumerate(fields)]
    read = iter(page.evaluate(READ_ALL, viz.Grid(*panels, link="key").packed()))
    for i, panel in enumerate(panels):
        for row, col in np.ndindex(panel.shape):
            shown, keys = next(read), set(at(data[i]["key"], row, col).tolist())
            (heading, *own), *others = shown["tip"]
            expected = {name: values for name, array in data[i].items() if (values := at(array, row, col)).size}
            assert heading == f"P{i}: row {row}, column {col}" and own[::2] == list(expected)
            assert all(map(reads_as, own[1::2], expected.values())), (own, expected)
            assert shown["label"] == panel.label_at(row, col)

            cells = np.ndindex(panels[1 - i].shape)
            linked = [cell for cell in cells if keys & set(at(data[1 - i]["key"], *cell).tolist())]
            assert shown["linked"][1 - i] == len(linked) and len(others) == bool(linked)
            for heading, *theirs in others:
                more = f" and {len(linked) - 1} more" * (len(linked) > 1)
                assert heading == "P{}: row {}, column {}".format(1 - i, *linked[0]) + more
                for name, text in zip(theirs[::2], theirs[1::2], strict=True):
                    assert reads_as(text, at(data[1 - i][name], *linked[0]))


def test_a_tip_counts_the_values_that_it_does_not_list(page):
    (shown,) = page.evaluate(READ_ALL, viz.Grid(viz.Panel("", {"x": np.arange(40).reshape(1, 1, 40)})).packed())
    assert shown["tip"][0][2].endswith("30, 31, and 8 more")
