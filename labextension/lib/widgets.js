// What one notebook's widgets hold, and which of them still have a kernel.
//
// This listens to the widget protocol, so it knows of widgets that are scrolled out of sight, and it costs a control's
// move nothing. It takes a setting only once the kernel has echoed it, so settings and pictures agree.

import { asBundle, PLOTLY, still, WIDGET, widgetOf, withLooks } from "./stills.js";

const STATE = "application/vnd.jupyter.widget-state+json";
const GONE = ["restarting", "autorestarting", "starting", "dead"];

const attributes = ({ model_name, model_module, state }) => ({ _model_name: model_name, _model_module: model_module, ...state });

export class Widgets {
  states = new Map();     // by id, from kernels past and present
  live = new Set();       // the ids that the present kernel has
  watchers = new Set();   // called when that changes for other than a new widget
  charts = new Map();     // the PNG that plotly's renderer made of a live view's chart, by the chart's key

  constructor(context) {
    const { sessionContext: session, model } = context;
    this.model = model;
    const follow = () => {
      this.lose();
      session.session?.kernel?.anyMessage.connect((_, { msg, direction }) => this.hear(msg, direction === "recv"));
    };
    session.kernelChanged.connect(follow);
    session.statusChanged.connect((_, status) => GONE.includes(status) && this.lose());
    // On connecting again, ipywidgets asks the kernel for every widget, and the answer revives them here.
    session.connectionStatusChanged.connect((_, status) => status !== "connected" && this.lose());
    session.ready.then(() => (this.openedWithoutKernel = !session.session));
    follow();
  }

  tell() { for (const watcher of this.watchers) watcher(); }

  lose() {
    if (!this.live.size) return;
    this.live.clear();
    this.tell();
  }

  open(id, { _esm, _css, ...state }) {
    this.states.set(id, state);
    this.live.add(id);
  }

  hear({ header: { msg_type: type }, content: { comm_id: id, data, target_name: target } }, fromKernel) {
    if (!fromKernel) {  // only the page knows what an Output widget has captured
      if (type === "comm_msg" && data?.state?.outputs && this.states.has(id)) this.states.get(id).outputs = data.state.outputs;
    } else if (type === "shutdown_reply") this.lose();
    else if (type === "comm_open" && target === "jupyter.widget") this.open(id, data.state);
    else if (type === "comm_close" && this.live.has(id)) this.states.set(id, { closed: true });
    else if (type !== "comm_msg") return;
    else if (data?.method === "update_states") {  // all widgets, after a reload
      for (const [each, state] of Object.entries(data.states)) this.open(each, attributes(state));
      this.tell();
    } else if (data?.state?._model_name && !this.live.has(id)) {  // the same, one by one, from a kernel that was busy
      this.open(id, data.state);
      this.tell();
    } else if (data?.state && this.live.has(id)) {
      Object.assign(this.states.get(id), data.state);
      this.model.dirty = true;
    }
  }

  // The states in the notebook's metadata, where nbconvert and papermill leave them.
  get stored() {
    const stored = this.model.getMetadata("widgets")?.[STATE]?.state ?? {};
    return new Map(Object.entries(stored).map(([id, state]) => [id, attributes(state)]));
  }

  // Outputs ask one after another, and reading the metadata copies it, so a reading is kept for the present task.
  still(id) {
    if (this.states.has(id)) return still(this.states, id);
    if (!this.reading) queueMicrotask(() => (this.reading = null));
    try {
      return still((this.reading ??= this.stored), id);
    } catch {
      return undefined;  // the file's metadata is not widget state, and must not keep it from opening or saving
    }
  }

  // Puts each widget's still in place of the widget in a notebook that is about to be written. `nodes` are its cells'.
  settle(notebook, nodes) {
    const charts = new Map(), stored = notebook.metadata.widgets?.[STATE]?.state ?? {};
    const withImage = part => {
      const key = part[PLOTLY]?.key, png = this.charts.get(key);
      return png ? (charts.set(key, png), { ...part, "image/png": png }) : part;
    };
    const settled = (output, node) => {
      if (!output.data) return output;
      const id = widgetOf(output.data), parts = id && this.still(id)?.map(withImage);
      // Whoever stores widget state wants the widgets too.
      const widget = output.data[WIDGET] && stored[id] ? { [WIDGET]: output.data[WIDGET] } : {};
      const data = parts ? { ...asBundle(id, parts), ...widget } : output.data;
      return { ...output, data: node ? withLooks(data, node) : data };
    };
    const cells = notebook.cells.map((cell, i) => (
      cell.outputs ? { ...cell, outputs: cell.outputs.map(output => settled(output, nodes[i])) } : cell));
    this.charts = charts;
    return { ...notebook, cells };
  }
}
