// Panes of rows, linked by source line. A row's class wb-at-7-12 lists its own line, then the calls that it was inlined
// through. It is a class because a sanitizer keeps those.

import { add, unpack } from "./packed.js";

const linesOf = row => (/\bwb-at((?:-\d+)+)/.exec(row?.className)?.[1].split("-").slice(1) ?? []).map(Number);

export class PanesView {
  // `send` reaches Python, if there is a kernel. `clean` sanitizes HTML that is not trusted.
  constructor(parent, { send, clean = html => html }) {
    Object.assign(this, { send, clean, rows: [] });
    const el = (this.el = Object.assign(add(parent, "div", "wb-linked wb-picture"), { view: this }));
    el.classList.toggle("wb-no-kernel", !send);
    el.onmouseover = event => this.mark("wb-lit", linesOf(event.target.closest(".wb-row")));
    el.onmouseleave = () => this.mark("wb-lit");
    el.onclick = event => this.choose(event);
    el.onkeydown = event => event.key === "Enter" && this.choose(event);
    el.onchange = event => send({ file: event.target.value });
    el.dataset.lmSuppressShortcuts = "true";  // or JupyterLab takes Enter for itself
    this.sized = new ResizeObserver(() => this.reveal());  // a pane has no height to scroll in until it is on the page
    this.sized.observe(el);
  }

  dispose() { this.sized.disconnect(); }

  get look() { return { line: this.line }; }
  get needsKernel() { return this.clickable || Boolean(this.el.querySelector("select")); }

  async show(packed) {
    this.packed = packed;
    this.el.ariaBusy = "true";
    const [{ html, line, clickable }] = await unpack(packed);
    if (packed !== this.packed) return;  // a newer page overtook this one
    if (html !== this.html) {
      this.el.innerHTML = this.clean(html);  // Python has escaped all source text
      this.rows = [...this.el.querySelectorAll(".wb-row")].map(row => (
        { row, lines: linesOf(row), isSource: Boolean(row.closest(".wb-source-pane")) }));
      for (const { row, lines, isSource } of this.rows) {
        row.dataset.lines = lines.join(" ");
        if (isSource && lines.length) row.tabIndex = 0;
      }
      for (const menu of this.el.querySelectorAll("select")) menu.disabled = !this.send;
    }
    Object.assign(this, { html, clickable });
    this.el.classList.toggle("wb-clickable", Boolean(clickable));
    this.pin(clickable ? line : packed.look?.line ?? line);
    this.el.ariaBusy = "false";
  }

  // Marks the rows of one line. In the source, also those of `callers`, which lead to it.
  mark(name, [line, ...callers] = []) {
    for (const { row, lines, isSource } of this.rows)
      row.classList.toggle(name, lines.includes(line) || (isSource && callers.includes(lines[0])));
  }

  // Scrolls each pane that shows none of its pinned rows, or not the main one. The page itself stays still.
  reveal() {
    for (const pane of this.el.querySelectorAll(".wb-scroll")) {
      const main = pane.querySelector(".wb-pinned.wb-main");
      const tops = (main ? [main] : [...pane.querySelectorAll(".wb-pinned")]).map(row => row.offsetTop - pane.scrollTop);
      if (tops.length && !tops.some(top => top >= 20 && top < pane.clientHeight - 20))
        pane.scrollTop += tops[0] - pane.clientHeight / 3;
    }
  }

  pin(line) {
    this.line = line;
    this.mark("wb-pinned", [line]);
    this.reveal();
  }

  // Where Python draws a picture of the pinned line, only Python moves the pin, so that the two always agree.
  choose(event) {
    const [line] = linesOf(event.target.closest(".wb-row"));
    if (line) this.clickable ? this.send?.({ line }) : this.pin(line);
  }
}
