// A widget's still: what it shows, as outputs that need no kernel. bundles.py defines the formats.

import { svgAddress, VERSION } from "./web/packed.js";

export const [GRID, PANES, VIEW] = ["grid", "panes", "view"].map(name => `application/vnd.matrix-unit-workbench.${name}+json`);
export const WIDGET = "application/vnd.jupyter.widget-view+json", PLOTLY = "application/vnd.plotly.v1+json";
export const SVG = "image/svg+xml";

const FOREIGN = { "text/plain": "(A widget that needs a kernel)" };

export const widgetOf = bundle => bundle[WIDGET]?.model_id ?? bundle[VIEW]?.model_id;
export const joined = text => [text ?? []].flat().join("");  // a notebook may store text as a list of lines

const element = (tag, properties) => Object.assign(document.createElement(tag), properties).outerHTML;
const without = (bundle, ...keys) => Object.fromEntries(Object.entries(bundle).filter(([key]) => !keys.includes(key)));

// The parts of an output as it was sent or saved. A part is a MIME bundle, or {settings: [[name, value], ...]}.
export const partsOf = bundle => bundle[VIEW]?.parts ?? [without(bundle, VIEW, WIDGET)];

// What a control reads, or undefined for a widget that is no control.
function reading({ _model_name: model, _options_labels: labels, index, value }) {
  if (model === "PasswordModel") return "(hidden)";
  if (labels) return [index === undefined ? 0 : index ?? []].flat().map(i => labels[i]).join(", ");
  if (typeof value === "boolean") return value ? "on" : "off";
  const values = [value].flat().map(each => (typeof each === "number" ? Number(each.toPrecision(15)) : each));
  return values.every(each => ["number", "string"].includes(typeof each)) ? values.join(" to ") : undefined;
}

// The parts of a widget and of all that it holds. `states` has each widget's attributes by its id.
function* walk(states, reference, seen) {
  const id = String(reference).replace("IPY_MODEL_", ""), state = states.get(id);
  if (!state) return yield FOREIGN;
  const { _model_name: model = "", _dom_classes: classes = [], description = "", value } = state;
  const layout = states.get(String(state.layout).replace("IPY_MODEL_", ""));
  if (seen.includes(id) || state.closed || layout?.display === "none" || classes.includes("wb-style")) return;
  const inner = child => walk(states, child, [...seen, id]);
  if ([GRID, PANES].includes(state.mime)) yield { ...state.fallback, [state.mime]: state.picture };
  else if (model === "AnyModel" && state.state) yield* inner(state.state);
  else if (model === "OutputModel")
    for (const { data, text, traceback } of state.outputs ?? []) {
      if (!data) yield { "text/plain": traceback?.join("\n") ?? joined(text) };
      else yield* states.has(widgetOf(data)) ? inner(widgetOf(data)) : partsOf(data);
    }
  else if (state._model_module !== "@jupyter-widgets/controls") yield FOREIGN;
  else if (state.children) {
    const pages = ["TabModel", "StackModel"].includes(model);  // these show one child at a time
    const faded = classes.includes("wb-stale") || classes.includes("wb-busy");  // the picture is not of these settings
    if (model === "TabModel") yield { settings: [["tab", state.titles?.[state.selected_index] ?? ""]] };
    const children = classes.includes("wb-stepper") ? state.children.slice(-1) : state.children;  // less Back and Next
    for (const child of children.filter((_, i) => !pages || i === state.selected_index))
      for (const part of inner(child)) yield faded ? { ...part, faded } : part;
  } else if (/^(HTML|HTMLMath|Label)Model$/.test(model)) {
    if (value) yield { [model === "LabelModel" ? "text/plain" : "text/html"]: value };
  } else if (model.endsWith("ProgressModel")) yield { "text/plain": `${description} ${value ?? 0} of ${state.max ?? 100}`.trim() };
  else if (model === "ButtonModel") yield { settings: [["", description]] };
  else yield reading(state) === undefined ? FOREIGN : { settings: [[description, reading(state)]] };
}

// The parts that a widget shows. Undefined if it is not known, or is another package's and holds no picture of ours.
export function still(states, id) {
  const parts = [];
  for (const part of walk(states, id, [])) {
    if (part.settings && parts.at(-1)?.settings) parts.push({ settings: [...parts.pop().settings, ...part.settings] });
    else parts.push(part);
  }
  const ours = parts.some(part => [GRID, PANES, PLOTLY].some(type => type in part));
  return ours || !parts.includes(FOREIGN) ? parts : undefined;
}

function asText(part) {
  return part.settings?.map(([name, value]) => (name ? `${name}: ${value}` : value)).join(" · ") ?? joined(part["text/plain"]);
}

function asHtml(part) {
  const src = part[SVG] ? svgAddress(joined(part[SVG])) : part["image/png"] && `data:image/png;base64,${part["image/png"]}`;
  if (src) return element("img", { src, alt: asText(part) });
  return joined(part["text/html"]) || element(part.settings ? "p" : "pre", { textContent: asText(part) });
}

// An output that holds these parts, and a plain form of them for front ends that lack this extension.
export function asBundle(model_id, parts) {
  const [first] = parts, view = { version: VERSION, model_id };
  if (parts.length === 1 && !first.settings && !first.faded) return { ...first, [VIEW]: view };
  const current = parts.filter(part => !part.faded);
  return { [VIEW]: { ...view, parts }, "text/html": current.map(asHtml).join("\n"), "text/plain": current.map(asText).join("\n") };
}

// A bundle or a part, with the zoom and the pin that the reader gave each of its pictures under `node`.
export function withLooks(bundle, node) {
  if (bundle[VIEW]?.parts) return { ...bundle, [VIEW]: { ...bundle[VIEW], parts: bundle[VIEW].parts.map(part => withLooks(part, node)) } };
  const type = [GRID, PANES].find(type => bundle[type]), packed = bundle[type];
  const same = ({ view }) => view?.packed?.json === packed.json && view.packed.buffer === packed.buffer;
  const shown = packed && [...node.querySelectorAll(".wb-picture")].find(same);
  return shown?.ariaBusy === "false" ? { ...bundle, [type]: { ...packed, look: shown.view.look } } : bundle;
}
