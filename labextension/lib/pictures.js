// Renders our outputs, and every widget's: as the widget while its kernel has it, and as its still from then on.
// A still may come from a notebook that is not trusted. Its data becomes text, pixels or sanitized HTML, and nothing else.

import { GRID, joined, PANES, partsOf, PLOTLY, SVG, VIEW, WIDGET, widgetOf, withLooks } from "./stills.js";
import { GridView } from "./web/canvas.js";
import { PanesView } from "./web/linked.js";
import { add, svgAddress } from "./web/packed.js";
import { showSettings } from "./web/settings.js";
import { Widgets } from "./widgets.js";

const REVIVE = "Run this cell, and those that it depends on, to make it live again.";
const RELOAD = "This notebook was opened with no kernel. Save it and reload the page, and this widget will show.";

const rendererOn = Panel => class Renderer extends Panel {
  views = [];

  // `widgets` is undefined outside a notebook.
  constructor(rendermime, widgets) {
    super();
    Object.assign(this, { rendermime, known: widgets, watcher: () => this.follow() });
    this.addClass("wb-output");
    widgets?.watchers.add(this.watcher);
  }

  dispose() {
    if (this.isDisposed) return;
    this.known?.watchers.delete(this.watcher);
    this.clear();
    super.dispose();
  }

  clear() {
    for (const view of [...this.views.splice(0), ...this.widgets]) view.dispose();
    this.node.replaceChildren();
  }

  get hasKernel() { return Boolean(this.known?.live.has(this.modelId)); }

  async renderModel(model) {
    Object.assign(this, { model, modelId: widgetOf(model.data), isLive: false });
    if (this.hasKernel) return this.follow();
    return this.showStill((this.modelId && this.known?.still(this.modelId)) || [partsOf(model.data)].flat());
  }

  async follow() {
    if (!this.model || this.hasKernel === this.isLive) return;
    if (this.hasKernel) {  // what it shows comes from the kernel, whether or not the notebook is trusted
      this.clear();
      this.isLive = true;
      // ipywidgets 8.1 never loads a widget in such a notebook. If it does, this line goes at once.
      const advice = this.known.openedWithoutKernel && add(this.node, "div", "wb-revive", RELOAD);
      await this.delegate(WIDGET, { [WIDGET]: { version_major: 2, version_minor: 0, model_id: this.modelId } }, true);
      return void (advice && advice.remove());
    }
    const parts = this.known.still(this.modelId);
    this.isLive = false;
    if (parts) return this.showStill(parts.map(part => withLooks(part, this.node)));
  }

  async showStill(parts) {
    this.clear();
    await Promise.all(parts.map(part => this.showPart(part)));
  }

  // Each part has a renderer of its own, so that parts keep their order however long each takes to draw.
  async showPart(part) {
    const place = new Renderer(this.rendermime), { trusted } = this.model;
    this.addWidget(place);
    place.toggleClass("wb-faded", Boolean(part?.faded));
    const revive = why => add(place.node, "div", "wb-revive", `${why} ${REVIVE}`);
    try {
      if (part.settings) {
        showSettings(place.node, part.settings);
        revive("These controls are off.");
      } else if (part[GRID] || part[PANES]) {
        if (await place.showPicture(part, trusted)) revive("What needs a kernel here is off.");
      } else {
        await place.showPlain(part, trusted);
        const isBare = Object.keys(part).join() === "text/plain" && joined(part["text/plain"]);
        if (isBare && this.model.data[WIDGET] && !this.known?.still(this.modelId)) revive("This widget's kernel is gone.");
      }
    } catch (error) {
      place.clear();
      if (part?.[SVG] || part?.["text/html"]) await place.showPlain(part, trusted);
      add(place.node, "div", "wb-revive", `This picture's data cannot be read: ${error.message}. ${REVIVE}`);
    }
  }

  // Returns whether some of the picture needs a kernel.
  async showPicture(part, trusted) {
    const svg = part[SVG] && (() => joined(part[SVG]));
    const clean = trusted ? undefined : html => this.rendermime.sanitizer.sanitize(html);
    const view = new (part[GRID] ? GridView : PanesView)(this.node, { svg, trusted, clean });
    this.views.push(view);
    await view.show(part[GRID] ?? part[PANES]);
    return view.needsKernel;
  }

  async showPlain(part, trusted) {
    const { [GRID]: _grid, [PANES]: _panes, [VIEW]: _view, [WIDGET]: _widget, ...data } = part;
    if (data[PLOTLY]) delete data["image/png"];  // or plotly shows that, in the theme and the width of the last visit
    if (data[SVG] && !data["text/html"])
      return void Object.assign(add(this.node, "img"), { src: svgAddress(joined(data[SVG])), alt: joined(data["text/plain"]) });
    const type = this.rendermime.preferredMimeType(data, trusted ? "any" : "ensure");
    if (type && joined(data[type])) await this.delegate(type, structuredClone(data), trusted);
  }

  delegate(type, data, trusted) {
    const renderer = this.rendermime.createRenderer(type);
    this.addWidget(renderer);
    return renderer.renderModel(this.rendermime.createModel({ data, trusted }));
  }
};

// Adds our renderer to the application, and returns the function that adds the rest to each notebook.
export function drawPictures(applicationMime, Panel) {
  const Renderer = rendererOn(Panel), byContext = new WeakMap();
  const register = (rendermime, widgets) => rendermime.addFactory(
    { safe: true, mimeTypes: [VIEW, GRID, PANES], createRenderer: () => new Renderer(rendermime, widgets) }, 0);
  register(applicationMime);

  return (panel, context) => {
    const { rendermime } = panel.content, { model } = context;
    if (!byContext.has(context)) {
      // JupyterLab has no hook between reading a notebook's model and writing its file. Putting stills into the model
      // instead would draw each output again, under the reader's hand.
      const widgets = new Widgets(context), toJSON = model.toJSON.bind(model);
      model.toJSON = () => widgets.settle(toJSON(), panel.isDisposed ? [] : panel.content.widgets.map(cell => cell.node));
      byContext.set(context, widgets);
    }
    const widgets = byContext.get(context), preferred = rendermime.preferredMimeType.bind(rendermime);
    register(rendermime, widgets);
    // ipywidgets registers its renderer anew when a kernel connects, so a rank would not keep ours ahead of it.
    rendermime.preferredMimeType = (bundle, safe) => {
      if (bundle[PLOTLY]?.key && bundle["image/png"]) widgets.charts.set(bundle[PLOTLY].key, bundle["image/png"]);
      const id = bundle[WIDGET]?.model_id;
      if (id === undefined) return preferred(bundle, safe);
      // Another package's widget may work from its stored state, with no kernel.
      const isForeign = safe === "any" && !widgets.states.has(id) && !widgets.still(id) && widgets.reading?.has(id);
      return isForeign ? WIDGET : VIEW;
    };
  };
}
