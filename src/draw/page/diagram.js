// The folded diagram, as Graphviz laid it out. Its boxes become buttons.

const diagramBoxes = [];
const diagramPanes = [];

function loadPicture(source) {
  const parsed = new DOMParser().parseFromString(source, "image/svg+xml");
  const root = document.importNode(parsed.querySelector("svg"), true);
  for (const title of root.querySelectorAll("title")) title.remove();
  for (const element of root.querySelectorAll("g.node")) {
    const box = data.raw.boxes[element.id.match(/^b(\d+)$/)?.[1]];
    if (!box) continue;
    const names = box.slice(1).map(data.text);
    const rows = [...element.querySelectorAll("text")].map((text) => text.textContent);
    const expands = box[0] > 1;
    if (expands) element.setAttribute("aria-expanded", "false");
    asButton(element, rows.join(", "), () => {
      if (names.length === 1) selectNode(names[0]);
      else selectGroup(rows, names);
      if (expands) toggleBox(element, names.slice(0, box[0]));
    });
    diagramBoxes.push({ element, names });
  }
  // The ids of two pictures would clash.
  for (const element of root.querySelectorAll("[id]")) element.removeAttribute("id");
  return root;
}

// `scale` gets the present scale and the one that fits the width, and gives the new one.
function zoomDiagram(scale) {
  for (const { root } of diagramPanes.filter((pane) => !pane.element.hidden)) {
    const { width, height } = root.viewBox.baseVal;
    const canvas = root.parentNode;
    const middle = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
    const size = clamp(scale(root.clientWidth / width, (canvas.offsetWidth - 20) / width), 0.1, 4);
    fill(root, { width: width * size, height: height * size }, []);
    canvas.scrollLeft = (canvas.scrollWidth - canvas.clientWidth) / 2;
    if (canvas.scrollTop) canvas.scrollTop = middle * canvas.scrollHeight - canvas.clientHeight / 2;
  }
}

const LEAST_LEGIBLE = 0.8;

function showPanes(wanted) {
  for (const pane of diagramPanes) pane.element.hidden = !wanted.includes(pane);
  const pressed = wanted[1] ? "both" : wanted[0].name;
  for (const choice of document.querySelectorAll(".choice"))
    choice.setAttribute("aria-pressed", String(choice.getAttribute("value") === pressed));
  zoomDiagram((_, fit) => clamp(fit, LEAST_LEGIBLE, 1.25));
}

function markInDiagram(name) {
  const chosen = diagramBoxes.filter((box) => box.names.includes(name));
  for (const box of diagramBoxes) box.element.classList.toggle("chosen", chosen.includes(box));
  const homes = diagramPanes.filter(({ root }) => chosen.some((box) => root.contains(box.element)));
  if (homes.length && homes.every((pane) => pane.element.hidden)) showPanes(homes.slice(0, 1));
  for (const box of chosen) box.element.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function diagramView() {
  if (!data.raw.pictures.length) return h("p", {}, "There is no diagram: see the diagnostics.");
  for (const [name, source] of data.raw.pictures.map((picture) => picture.map(data.text))) {
    const root = loadPicture(source);
    const canvas = h("div", { class: "canvas", tabindex: 0, "aria-label": name }, root);
    const title = data.raw.pictures.length > 1 && h("h3", {}, name);
    const style = `flex: ${root.viewBox.baseVal.width} 1 0`;
    const element = h("section", { class: "pane", style }, title, canvas);
    diagramPanes.push({ name, root, element });
  }
  const panes = h("div", { class: "panes" }, diagramPanes.map((pane) => pane.element));
  const choice = (name, wanted) =>
    button(name, () => showPanes(wanted), { class: "choice", value: name });
  // Once it is in the document: both halves, if there is room to read them.
  queueMicrotask(() => {
    const needed = sum(diagramPanes, ({ root }) => root.viewBox.baseVal.width * LEAST_LEGIBLE + 30);
    showPanes(needed < panes.clientWidth ? diagramPanes : diagramPanes.slice(0, 1));
  });
  const folding = data.text(data.raw.folding);
  return [
    h(
      "p",
      { class: "row" },
      diagramPanes.length > 1 &&
        h(
          "span",
          { class: "choices" },
          diagramPanes.map((pane) => choice(pane.name, [pane])),
          choice("both", diagramPanes),
        ),
      h(
        "span",
        { class: "choices" },
        button("−", () => zoomDiagram((now) => now / 1.25), { "aria-label": "Zoom out" }),
        button("+", () => zoomDiagram((now) => now * 1.25), { "aria-label": "Zoom in" }),
        button("fit", () => zoomDiagram((_, fit) => fit), { "aria-label": "Fit the width" }),
      ),
      h("span", { class: "faint" }, folding && `${folding}. `, "Click a box for its nodes and reasons."),
    ),
    panes,
  ];
}
