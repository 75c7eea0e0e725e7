// Follows the scripts of workbench/viz/web, and puts each picture that they can draw in place of its plain form.

for (const plain of document.querySelectorAll("[data-picture]")) {
  const { kind, picture } = plain.dataset, data = JSON.parse(picture), place = document.createElement("div");
  const image = plain.querySelector("img");
  const svg = () => new TextDecoder().decode(Uint8Array.from(atob(image.src.split(",")[1]), char => char.charCodeAt(0)));
  plain.after(place);
  if (kind === "settings") showSettings(place, data);
  else await new (kind === "grid" ? GridView : PanesView)(place, { svg }).show(data);
  plain.remove();
}
