// Follows a script that defines `render`, and gives it the model of the state. scripted.py says why.

export default {
  async render({ model, el }) {
    const state = await model.widget_manager.get_model(model.get("state").replace("IPY_MODEL_", ""));
    const close = render({ model: state, el, on: (event, listener) => state.on(event, listener, el) });
    return () => {
      state.off(null, null, el);
      close();
    };
  },
};
