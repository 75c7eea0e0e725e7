// The JupyterLab extension's entry. It needs no bundler: the other files here load as modules, and web/ is the
// package's own workbench/viz/web. This folder is not named "static", for browsers would cache that for a year.
(() => {
  const here = document.currentScript.src, load = name => import(new URL(name, here));
  let scope;
  const shared = async name => (await Object.values(scope[name])[0].get())();

  async function plugin() {
    const [{ IRenderMimeRegistry }, { Panel }, { followLanguages }, { drawPictures }] = await Promise.all([
      shared("@jupyterlab/rendermime"), shared("@lumino/widgets"), load("cell_languages.js"), load("pictures.js"),
    ]);
    return {
      id: "matrix-unit-workbench:plugin",
      autoStart: true,
      requires: [IRenderMimeRegistry],
      activate({ docRegistry }, rendermime) {
        document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: new URL("style.css", here) }));
        for (const createNew of [followLanguages, drawPictures(rendermime, Panel)])
          docRegistry.addWidgetExtension("Notebook", { createNew });
      },
    };
  }

  // JupyterLab loads an extension as a container of webpack's module federation, which has these two methods.
  (window._JUPYTERLAB ??= {})["matrix-unit-workbench"] = {
    init: given => void (scope = given),
    get: () => plugin().then(loaded => () => ({ __esModule: true, default: loaded })),
  };
})();
