// An anywidget around `View`, a class of the scripts before this one. scripted.py says why its state is another model.

export default {
  async render({ model, el }) {
    const state = await model.widget_manager.get_model(model.get("state").replace("IPY_MODEL_", ""));
    const view = new View(el, { send: message => state.send(message), svg: () => state.get("fallback")["image/svg+xml"] });
    const show = () => view.show(state.get("picture"));
    state.on("change:picture", show, el);
    show();
    return () => {
      state.off(null, null, el);
      view.dispose();
    };
  },
};
