// Panes of rows, linked by source line. A row's data-lines lists its own line, then the calls that it was inlined through.

const linesOf = (row) => row.dataset.lines.split(" ").filter(Boolean).map(Number);

function render({ model, el, on }) {
  el.classList.add("wb-linked");
  let rows = [];

  // Marks the rows of one line. In the source, also those of `callers`, which lead to it.
  function mark(name, [line, ...callers] = []) {
    for (const { row, lines, isSource } of rows)
      row.classList.toggle(name, lines.includes(line) || (isSource && callers.includes(lines[0])));
  }

  // Scrolls each pane that shows none of its pinned rows. The page itself stays still.
  function reveal() {
    for (const pane of el.querySelectorAll(".wb-scroll")) {
      const tops = [...pane.querySelectorAll(".wb-pinned")].map((row) => row.offsetTop - pane.scrollTop);
      if (tops.length && !tops.some((top) => top >= 20 && top < pane.clientHeight - 20))
        pane.scrollTop += tops[0] - pane.clientHeight / 3;
    }
  }

  function pin() {
    mark("wb-pinned", [model.get("line")]);
    reveal();
  }

  function draw() {
    el.innerHTML = model.get("html"); // Python has escaped all source text.
    rows = [...el.querySelectorAll(".wb-row")].map((row) => ({
      row,
      lines: linesOf(row),
      isSource: Boolean(row.closest(".wb-source-pane")),
    }));
    for (const { row, lines, isSource } of rows) if (isSource && lines.length) row.tabIndex = 0;
    pin();
  }

  function choose(event) {
    const row = event.target.closest(".wb-row");
    if (!row?.dataset.lines) return;
    model.set("line", linesOf(row)[0]);
    model.save_changes();
  }

  el.addEventListener("mouseover", (event) => {
    const row = event.target.closest(".wb-row");
    mark("wb-lit", row ? linesOf(row) : []);
  });
  el.addEventListener("mouseleave", () => mark("wb-lit"));
  el.addEventListener("click", choose);
  el.addEventListener("keydown", (event) => event.key === "Enter" && choose(event));
  el.addEventListener("change", (event) => {
    model.set("file", event.target.value);
    model.save_changes();
  });
  el.dataset.lmSuppressShortcuts = "true"; // Or JupyterLab takes Enter for itself.
  on("change:html", draw);
  on("change:line", pin);
  draw();

  // A pane has no height to scroll in until it is on the page.
  const sized = new ResizeObserver(reveal);
  sized.observe(el);
  return () => sized.disconnect();
}
