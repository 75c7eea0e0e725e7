// A %%cuda or %%sme cell gets the colours, indentation and comments of its own language.

const LANGUAGES = { cuda: "text/x-c++src", sme: "text/x-csrc" };

function follow(cell, notebook) {
  const update = () => {
    const magic = /^\s*%%(cuda|sme)(?!\S)/.exec(cell.sharedModel.getSource());
    cell.mimeType = magic ? LANGUAGES[magic[1]] : notebook.codeMimetype;
  };
  cell.contentChanged.connect(update, notebook);
  // A notebook sets every cell's language again when its kernel starts.
  cell.mimeTypeChanged.connect(update, notebook);
  update();
}

export function followLanguages({ content: notebook }, { model }) {
  const followAll = cells => [...cells].forEach(cell => cell.type === "code" && follow(cell, notebook));
  followAll(model.cells);
  model.cells.changed.connect((_, change) => followAll(change.newValues), notebook);
}
