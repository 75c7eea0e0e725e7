// Draws the scene that scene.py describes. Hover, linking, zoom and export never leave the browser.

import { Field } from "./fields.js";
import { add, svgAddress, unpack } from "./packed.js";

const LARGEST_CELL = 96;
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const clamp = (x, low, high) => Math.max(low, Math.min(high, x));
const isDark = ([r, g, b]) => 0.299 * r + 0.587 * g + 0.114 * b < 125;
const tickStep = (cell, needed) => 2 ** Math.max(0, Math.ceil(Math.log2(needed / cell)));
const arrangement = scene => `${scene?.columns} ${scene?.panels.map(Boolean)}`;

function bitmap(pixels, width, height) {
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), width, height), 0, 0);
  return canvas;
}

// Takes the SVG of picture.py from the light page to another.
const onPage = (svg, page) => svg.replace(/class="(paper|ink|soft)" fill="[^"]*"/g, (_, role) => `fill="${page[role]}"`);

async function rasterized(svg, paper) {
  const image = Object.assign(new Image(), { src: svgAddress(svg) });
  await image.decode();
  const canvas = new OffscreenCanvas(2 * image.width, 2 * image.height);
  const g = Object.assign(canvas.getContext("2d"), { fillStyle: paper });
  g.fillRect(0, 0, canvas.width, canvas.height);
  g.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

class Panel {
  constructor(grid) {
    this.grid = grid;
    this.el = Object.assign(document.createElement("div"), { className: "wb-panel" });
    this.heading = add(this.el, "div", "wb-panel-title");
    this.canvas = Object.assign(add(this.el, "canvas"), { tabIndex: 0, role: "img" });
    this.listen();
  }

  load(spec, read) {
    if (String(spec.shape) !== String(this.spec?.shape)) Object.assign(this, { zoom: 1, top: 0, first: 0 });
    [this.rows, this.cols] = spec.shape;
    Object.assign(this, { spec, pixels: read(spec.pixels), marked: read(spec.marked), linked: [], lit: null });
    this.fields = new Map(spec.fields.map(field => [field.name, new Field(field, read)]));
    this.image = bitmap(this.pixels, this.cols * spec.stripes, this.rows);
    this.heading.textContent = spec.title;
    this.canvas.ariaLabel = `${spec.title}: ${this.rows} by ${this.cols} cells. The arrow keys move between them.`;
  }

  // Geometry. `first` and `top` are the column and row at the corner of the window; `shrink` fits a narrow page.
  get width() { return this.spec.cell[0] * this.cols * this.shrink; }
  get height() { return this.spec.cell[1] * this.rows * this.shrink; }
  get depth() { return Math.max(this.height, this.spec.axes[0].length * this.grid.style.font * this.grid.style.charWidth); }
  get cell() {
    const zoomed = Math.min(...this.spec.cell) * this.zoom, [chars] = this.spec.labelSize;
    const stretch = clamp(chars / 4, 1, this.zoom);  // long labels get wide cells
    return [Math.max(this.spec.cell[0], zoomed * stretch), Math.max(this.spec.cell[1], zoomed)].map(x => x * this.shrink);
  }

  pan(first, top) {
    const [w, h] = this.cell;
    this.first = clamp(first, 0, this.cols - this.width / w);
    this.top = clamp(top, 0, this.rows - this.height / h);
  }

  zoomBy(factor, x = 0, y = 0) {
    const [w, h] = this.cell, largest = Math.min(LARGEST_CELL, this.width, this.height);
    this.zoom = clamp(this.zoom * factor, 1, largest / (Math.min(...this.spec.cell) * this.shrink));
    this.pan(this.first + x / w - x / this.cell[0], this.top + y / h - y / this.cell[1]);
    this.grid.schedule();
  }

  point(event) { return [event.offsetX - this.left, event.offsetY - this.grid.style.top]; }

  cellAt(event) {
    const [x, y] = this.point(event), [w, h] = this.cell;
    if (x < 0 || y < 0 || x >= this.width || y >= this.height) return null;
    return { panel: this, row: Math.floor(this.top + y / h), col: Math.floor(this.first + x / w) };
  }

  listen() {
    const { canvas, grid } = this;
    let drag = null;
    canvas.onpointerdown = event => {
      drag = { x: event.clientX, y: event.clientY, first: this.first, top: this.top, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
      if (!drag) return grid.hover(this.cellAt(event), event.clientX, event.clientY);
      const dx = event.clientX - drag.x, dy = event.clientY - drag.y;
      drag.moved ||= Math.hypot(dx, dy) > 3;
      this.pan(drag.first - dx / this.cell[0], drag.top - dy / this.cell[1]);
      grid.hover(null);
    };
    canvas.onpointerup = event => {
      if (drag && !drag.moved && event.button === 0) grid.click(this.cellAt(event));
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.onpointerleave = canvas.onblur = () => grid.hover(null);
    canvas.ondblclick = event => this.zoomBy(event.shiftKey ? 0.5 : 2, ...this.point(event));
    canvas.addEventListener("wheel", event => {
      if (!event.ctrlKey && !event.metaKey) return;  // a plain wheel scrolls the notebook
      event.preventDefault();
      this.zoomBy(2 ** clamp(-event.deltaY / 100, -0.5, 0.5), ...this.point(event));
    }, { passive: false });
    canvas.dataset.lmSuppressShortcuts = "true";
    canvas.onkeydown = event => {
      if (event.key in MOVES) this.step(...MOVES[event.key]);
      else if (event.key === "Enter") grid.click(grid.hovered);
      else return;
      event.preventDefault();
      event.stopPropagation();
    };
  }

  step(down, right) {
    const from = this.grid.hovered?.panel === this ? this.grid.hovered : null, [w, h] = this.cell;
    const row = from ? clamp(from.row + down, 0, this.rows - 1) : 0, col = from ? clamp(from.col + right, 0, this.cols - 1) : 0;
    this.pan(clamp(this.first, col + 1 - this.width / w, col), clamp(this.top, row + 1 - this.height / h, row));
    const box = this.canvas.getBoundingClientRect();
    this.grid.hover({ panel: this, row, col }, box.x + this.left + (col + 1 - this.first) * w,
                    box.y + this.grid.style.top + (row + 1 - this.top) * h);
  }

  // The cells that hold one of the wanted values, given as [field name, set of values] pairs.
  matching(wanted) {
    const found = new Set();
    for (const [name, values] of wanted) {
      const field = this.fields.get(name);
      for (let row = 0; field && row < this.rows; row++)
        for (let col = 0; col < this.cols; col++) if (field.holds(row, col, values)) found.add(row * this.cols + col);
    }
    return found;
  }

  highlight(cell, links, related) {
    const linked = this.matching(links), lit = this.matching(related);
    if (cell?.panel === this) linked.add(cell.row * this.cols + cell.col);
    this.linked = [...linked];
    this.lit = null;
    if (related.some(([name]) => this.fields.has(name))) {
      this.lit = this.pixels.slice();
      const size = 4 * this.spec.stripes;
      for (let i = 3; i < this.lit.length; i += 4) this.lit[i] = Math.min(this.lit[i], 56);
      for (const index of [...lit, ...linked]) for (let i = 3; i < size; i += 4) this.lit[index * size + i] = 255;
      this.litImage = bitmap(this.lit, this.cols * this.spec.stripes, this.rows);
    }
    Object.assign(this.el.dataset, { linked: linked.size, related: lit.size });
  }

  draw(ink) {
    const { canvas, left, width, height } = this, { top } = this.grid.style, ratio = devicePixelRatio;
    const [outerWidth, outerHeight] = [Math.ceil(left + width + 6), Math.ceil(top + this.depth + 4)];
    Object.assign(canvas, { width: outerWidth * ratio, height: outerHeight * ratio });
    Object.assign(canvas.style, { width: `${outerWidth}px`, height: `${outerHeight}px` });
    this.heading.style.paddingLeft = `${left}px`;
    this.el.classList.toggle("wb-zoomed", this.zoom > 1);
    this.pan(this.first, this.top);  // the page's width may have changed
    const g = canvas.getContext("2d"), [w, h] = this.cell;
    const view = {
      w, h, ink,
      x: col => (col - this.first) * w,
      y: row => (row - this.top) * h,
      rows: [Math.floor(this.top), Math.min(this.rows, Math.ceil(this.top + height / h))],
      cols: [Math.floor(this.first), Math.min(this.cols, Math.ceil(this.first + width / w))],
    };
    g.setTransform(ratio, 0, 0, ratio, left * ratio, top * ratio);
    // Where cells are smaller than pixels, each pixel blends its cells. Otherwise it would pick one and drop the rest.
    this.blends = Math.min(w, h) * ratio < 1;
    Object.assign(g, { textAlign: "center", textBaseline: "middle" });
    Object.assign(g, { imageSmoothingEnabled: this.blends, imageSmoothingQuality: "high" });
    this.drawAxes(g, view);
    g.beginPath();
    g.rect(0, 0, width, height);
    g.clip();
    g.drawImage(this.lit ? this.litImage : this.image, view.x(0), view.y(0), this.cols * w, this.rows * h);
    this.drawRules(g, view);
    const labelled = this.drawLabels(g, view);
    if (this.marked) this.drawMarks(g, view);
    this.drawLinked(g, view);
    this.hidesLabels = !labelled && this.spec.label.length > 0;
    this.el.dataset.view = JSON.stringify({ x: left + view.x(0), y: top + view.y(0), w, h, labelled });
  }

  drawAxes(g, { w, h, x, y, rows, cols, ink }) {
    const { tickFont, charWidth, mono, sans } = this.grid.style, { axes, names, tickChars } = this.spec;
    g.save();
    Object.assign(g, { fillStyle: ink, globalAlpha: 0.7, font: `${tickFont}px ${mono}` });
    const across = tickStep(w, tickChars * tickFont * charWidth + 9), down = tickStep(h, tickFont + 4);
    for (let col = Math.ceil((this.first - 0.5) / across) * across; col < cols[1]; col += across)
      if (x(col + 0.5) <= this.width) g.fillText(names[1]?.[col] ?? col, x(col + 0.5), -8);
    g.textAlign = "right";
    for (let row = Math.ceil((this.top - 0.5) / down) * down; row < rows[1]; row += down)
      if (y(row + 0.5) <= this.height) g.fillText(names[0]?.[row] ?? row, -5, y(row + 0.5));
    Object.assign(g, { textAlign: "center", font: `11px ${sans}` });
    g.fillText(axes[1], this.width / 2, -23);
    g.rotate(-Math.PI / 2);
    g.fillText(axes[0], -this.depth / 2, 6 - this.spec.left);
    g.restore();
  }

  drawRules(g, { w, h, x, y, rows, cols, ink }) {
    const rule = ([down, across], paint) => {
      for (let row = rows[0] + 1; down * h >= 8 && row < rows[1]; row++)
        if (row % down === 0) paint(0, Math.round(y(row)) - 1, this.width, 1);
      for (let col = cols[0] + 1; across * w >= 8 && col < cols[1]; col++)
        if (col % across === 0) paint(Math.round(x(col)) - 1, 0, 1, this.height);
    };
    rule([1, 1], g.clearRect.bind(g));
    g.fillStyle = ink;
    if (this.spec.blocks) rule(this.spec.blocks, g.fillRect.bind(g));
  }

  drawLabels(g, { w, h, x, y, rows, cols, ink }) {
    const { font, smallestFont, charWidth, lineHeight, mono } = this.grid.style, [chars, count] = this.spec.labelSize;
    const size = Math.min(font + this.zoom - 1, 14, (w - 3) / (chars * charWidth), (h - 2) / (count * lineHeight));
    if (!chars || size < smallestFont) return false;
    g.font = `${size}px ${mono}`;
    for (let row = rows[0]; row < rows[1]; row++) for (let col = cols[0]; col < cols[1]; col++) {
      const at = 4 * this.spec.stripes * (row * this.cols + col), fill = (this.lit ?? this.pixels).subarray(at, at + 4);
      g.fillStyle = fill[3] < 255 ? ink : isDark(fill) ? "#ffffff" : "#16191d";
      g.globalAlpha = fill[3] < 255 ? 0.55 : 1;
      this.label(row, col).forEach((line, i, lines) =>
        g.fillText(line, x(col + 0.5) - 0.5, y(row + 0.5) + (i - (lines.length - 1) / 2) * size * lineHeight));
    }
    g.globalAlpha = 1;
    return true;
  }

  label(row, col) {
    const value = name => this.fields.get(name).label(row, col);
    const lines = this.spec.label.map(line => line.flatMap(([text, name]) => [text, name ? value(name) : ""]));
    return lines.filter(parts => !parts.includes(null)).map(parts => parts.join(""));
  }

  drawMarks(g, { w, h, x, y, rows, cols }) {
    const on = (row, col) => col >= 0 && col < this.cols && Boolean(this.marked[row * this.cols + col]);
    g.fillStyle = this.grid.style.mark;
    for (let row = rows[0]; row <= rows[1]; row++) for (let col = cols[0]; col <= cols[1]; col++) {
      const left = clamp(x(col) - 1, 0, this.width - 2), top = clamp(y(row) - 1, 0, this.height - 2);
      if (on(row, col) !== on(row - 1, col)) g.fillRect(left, top, w + 1, 2);
      if (on(row, col) !== on(row, col - 1)) g.fillRect(left, top, 2, h + 1);
    }
  }

  drawLinked(g, { w, h, x, y }) {
    const across = Math.max(w - 2, 7), down = Math.max(h - 2, 7);  // a tiny cell still gets a frame that shows
    for (const [strokeStyle, lineWidth] of [["#ffffff", 4], ["#000000", 2]]) {
      Object.assign(g, { strokeStyle, lineWidth });
      for (const index of this.linked) {
        const col = index % this.cols, row = (index - col) / this.cols;
        g.strokeRect(x(col + 0.5) - across / 2 - 0.5, y(row + 0.5) - down / 2 - 0.5, across, down);
      }
    }
  }

  describe(tip, index, more, seen) {
    const col = index % this.cols, row = (index - col) / this.cols, { title, axes, names } = this.spec;
    const place = [row, col].map((at, i) => `${axes[i]} ${names[i]?.[at] ?? at}`.trim()).filter((_, i) => axes[i]);
    const section = add(tip, "section");
    add(section, "b", "", [title, place.join(", ")].filter(Boolean).join(": ") + (more ? ` and ${more} more` : ""));
    for (const [name, field] of this.fields) {
      const text = field.tip(row, col);
      if (name.startsWith("_") || text === null || seen.has(`${name}=${text}`)) continue;
      seen.add(`${name}=${text}`);
      add(section, "span", "", name);
      add(section, "samp", "", text);
    }
  }
}

export class GridView {
  // `send` reaches Python, if there is a kernel. `svg()` is the still picture, which is saved as SVG only if `trusted`.
  constructor(parent, { send, svg, trusted = true }) {
    Object.assign(this, { send, svg, panels: [] });
    this.el = Object.assign(add(parent, "div", "wb-grid wb-picture"), { view: this });
    this.title = add(this.el, "div", "wb-title");
    this.body = add(this.el, "div", "wb-panels");
    const foot = add(this.el, "div", "wb-foot");
    this.legends = add(foot, "div", "wb-legends");
    this.caption = add(this.el, "div", "wb-caption");
    this.tip = Object.assign(add(this.el, "div", "wb-tip"), { popover: "manual", role: "status" });
    const tools = add(foot, "div", "wb-tools");
    this.hint = add(tools, "span", "wb-hint");
    const zoom = factor => () => this.panels.forEach(panel => panel.zoomBy(factor));
    for (const [text, title, onclick] of [
      ["+", "Zoom in (or double-click, pinch, or Ctrl and the wheel; drag to move)", zoom(2)],
      ["−", "Zoom out", zoom(0.5)],
      ["Fit", "Show everything", zoom(0)],
      ...(svg && trusted ? [["SVG", "Save as SVG", () => this.download("svg")]] : []),
      ...(svg ? [["PNG", "Save as PNG", () => this.download("png")]] : []),
    ]) Object.assign(add(tools, "button", "", text), { title, onclick });
    this.resized = new ResizeObserver(() => this.el.clientWidth !== this.room && this.schedule());
    this.rethemed = new MutationObserver(() => this.schedule());
    this.resized.observe(this.el);
    this.rethemed.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-vscode-theme-kind"] });
  }

  dispose() { for (const observer of [this.resized, this.rethemed]) observer.disconnect(); }

  get needsKernel() { return this.scene?.clickable; }

  // How the reader has zoomed each panel, and which cell is pinned. Undefined if they have done neither.
  get look() {
    const { panels, pinned } = this;
    if (!pinned && panels.every(panel => panel.zoom === 1)) return undefined;
    const pin = pinned && [panels.indexOf(pinned.panel), pinned.row, pinned.col];
    return { windows: panels.map(({ zoom, first, top }) => [zoom, first, top]), pin };
  }

  set look({ windows, pin }) {
    this.panels.forEach((panel, i) => {
      const [zoom, first, top] = windows[i].map(Number);
      Object.assign(panel, { zoom: Math.max(zoom, 1), first, top });
    });
    this.pinned = pin && { panel: this.panels[pin[0]], row: pin[1], col: pin[2] };
  }

  async show(packed) {
    this.packed = packed;
    this.el.ariaBusy = "true";
    const [scene, read] = await unpack(packed);
    if (packed !== this.packed) return;  // a newer scene overtook this one
    const before = this.scene;
    Object.assign(this, { scene, style: scene.style });
    const { sans, mono } = scene.style;
    for (const [name, value] of Object.entries({ sans, mono, gap: `${scene.style.gap}px` }))
      this.el.style.setProperty(`--${name}`, value);
    this.title.textContent = scene.title;
    this.caption.textContent = this.send ? scene.caption : scene.stillCaption ?? scene.caption;
    this.panels = scene.panels.filter(Boolean).map((spec, i) => {
      const panel = this.panels[i] ?? new Panel(this);
      panel.load(spec, read);
      return panel;
    });
    if (packed.look) this.look = packed.look;
    for (const name of ["hovered", "pinned"]) if (!this.has(this[name])) this[name] = null;
    const queue = [...this.panels];
    this.slots = scene.panels.map(spec => spec && queue.shift());
    const gap = () => Object.assign(document.createElement("div"), { className: scene.columns ? "" : "wb-break" });
    // A canvas that is put back into the page loses the keyboard, so leave it there if it can stay.
    if (arrangement(scene) !== arrangement(before)) this.body.replaceChildren(...this.slots.map(panel => panel?.el ?? gap()));
    this.body.style.cssText = scene.columns ? `display: grid; grid-template-columns: repeat(${Number(scene.columns)}, auto)` : "";
    this.legends.replaceChildren();
    for (const { title, entries } of scene.legends) {
      const legend = add(this.legends, "div", "wb-legend", title);
      for (const [colors, text] of entries) {
        const key = add(legend, "span", "wb-key");
        for (const color of colors) add(key, "i").style.backgroundColor = color;
        add(key, "span", "", text);
      }
    }
    this.draw();
    this.el.ariaBusy = "false";
    this.el.dataset.scenes = Number(this.el.dataset.scenes ?? 0) + 1;
  }

  has(cell) { return this.panels.includes(cell?.panel) && cell.row < cell.panel.rows && cell.col < cell.panel.cols; }

  fit() {
    const room = (this.room = this.el.clientWidth) || Infinity, count = Math.min(this.scene.columns, this.slots.length);
    const width = panel => panel.spec.cell[0] * panel.cols;
    const shrink = (margins, cells) => clamp((room - margins) / cells, 0.2, 1);
    for (const panel of this.panels)
      Object.assign(panel, { left: Math.round(panel.spec.left), shrink: shrink(panel.spec.left + 8, width(panel)) });
    if (!count) return;
    let margins = -this.style.gap, cells = 0;
    for (let i = 0; i < count; i++) {
      const column = this.slots.filter((panel, slot) => panel && slot % count === i);
      const left = Math.max(0, ...column.map(panel => panel.left));
      for (const panel of column) panel.left = left;
      margins += left + 8 + this.style.gap;
      cells += Math.max(0, ...column.map(width));
    }
    for (const panel of this.panels) panel.shrink = shrink(margins, cells);
  }

  get ink() { return getComputedStyle(this.el).color || "#787e88"; }

  draw() {
    if (!this.scene) return;
    this.fit();
    const cell = this.hovered ?? this.pinned, ink = this.ink;
    const asked = field => new Set(field?.passive ? [] : field?.at(cell.row, cell.col));
    const wanted = names => names.map(name => [name, asked(cell?.panel.fields.get(name))]).filter(([, set]) => set.size);
    for (const panel of this.panels) {
      panel.highlight(cell, wanted(this.scene.link), wanted(this.scene.related));
      panel.draw(ink);
    }
    const any = name => this.panels.some(panel => panel[name]);
    this.hint.textContent = any("blends") ? "A pixel blends several cells: zoom in" : any("hidesLabels") ? "Zoom in for labels" : "";
    this.drawTip();
  }

  drawTip() {
    const { tip, hovered } = this, seen = new Set();
    if (tip.isConnected) tip.togglePopover(Boolean(hovered));
    if (!hovered) return;
    tip.replaceChildren();
    hovered.panel.describe(tip, hovered.row * hovered.panel.cols + hovered.col, 0, seen);
    for (const panel of this.panels)
      if (panel !== hovered.panel && panel.linked.length) panel.describe(tip, panel.linked[0], panel.linked.length - 1, seen);
    const [x, y] = this.pointer, { offsetWidth: w, offsetHeight: h } = tip;
    tip.style.left = `${Math.max(0, x + 20 + w < innerWidth ? x + 20 : x - 20 - w)}px`;
    tip.style.top = `${Math.max(0, y + 20 + h < innerHeight ? y + 20 : y - 20 - h)}px`;
  }

  schedule() {
    cancelAnimationFrame(this.pending);
    this.pending = requestAnimationFrame(() => this.draw());
  }

  hover(cell, ...pointer) {
    Object.assign(this, { hovered: cell, pointer });
    this.schedule();
  }

  // A click goes to Python if it listens. Otherwise it pins the highlight, until the same cell is clicked again.
  click(cell) {
    if (cell && this.scene.clickable && this.send)
      return this.send({ panel: this.panels.indexOf(cell.panel), row: cell.row, col: cell.col });
    const same = cell && ["panel", "row", "col"].every(key => cell[key] === this.pinned?.[key]);
    this.pinned = same ? null : cell;
    this.schedule();
  }

  async download(format) {
    const page = this.style.pages[isDark(this.ink.match(/[\d.]+/g)) ? "light" : "dark"], svg = onPage(this.svg(), page);
    const file = format === "svg" ? new Blob([svg], { type: "image/svg+xml" }) : await rasterized(svg, page.paper);
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: `grid.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10000);
  }
}
