// The folded diagram, as Graphviz laid it out. Its boxes become buttons.

const diagramBoxes = [];

function loadPicture(source) {
  const parsed = new DOMParser().parseFromString(source, "image/svg+xml");
  const root = document.importNode(parsed.documentElement, true);
  for (const title of root.querySelectorAll("title")) title.remove();
  for (const element of root.querySelectorAll("g.node")) {
    const names = data.raw.boxes[element.id.match(/^b(\d+)$/)?.[1]]?.map(data.text);
    if (!names) continue;
    const rows = [...element.querySelectorAll("text")].map((text) => text.textContent);
    const open = () => (names.length === 1 ? selectNode(names[0]) : selectGroup(rows, names));
    const onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      open();
    };
    const label = rows.join(", ");
    fill(element, { tabindex: 0, role: "button", "aria-label": label, onclick: open, onkeydown }, []);
    diagramBoxes.push({ element, names });
  }
  // The ids of two pictures would clash.
  for (const element of root.querySelectorAll("[id]")) element.removeAttribute("id");
  return root;
}

function markInDiagram(name) {
  for (const { element, names } of diagramBoxes) {
    const chosen = names.includes(name);
    element.classList.toggle("chosen", chosen);
    if (chosen) element.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

function diagramView() {
  if (!data.raw.pictures.length) return h("p", {}, "There is no diagram: see the diagnostics.");
  const roots = data.raw.pictures.map(([, source]) => loadPicture(data.text(source)));
  const panes = data.raw.pictures.map(([name], i) =>
    h(
      "section",
      { class: "pane" },
      roots.length > 1 && h("h3", {}, data.text(name)),
      h("div", { class: "canvas", tabindex: 0, "aria-label": data.text(name) }, roots[i]),
    ),
  );
  function zoom(scale) {
    roots.forEach((root) => {
      const { width, height } = root.viewBox.baseVal;
      const canvas = root.parentNode;
      const middle = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
      const size = clamp(scale(root.clientWidth / width, (canvas.clientWidth - 4) / width), 0.1, 4);
      fill(root, { width: width * size, height: height * size }, []);
      canvas.scrollLeft = (canvas.scrollWidth - canvas.clientWidth) / 2;
      if (canvas.scrollTop) canvas.scrollTop = middle * canvas.scrollHeight - canvas.clientHeight / 2;
    });
  }
  // Once it is in the document: as wide as there is room for, while it stays legible.
  queueMicrotask(() => zoom((_, fit) => clamp(fit, 0.8, 1.25)));
  const folding = data.text(data.raw.folding);
  return [
    h(
      "p",
      { class: "row" },
      button("−", () => zoom((now) => now / 1.25), { "aria-label": "Zoom out" }),
      button("+", () => zoom((now) => now * 1.25), { "aria-label": "Zoom in" }),
      button("Fit width", () => zoom((_, fit) => fit)),
      h("span", { class: "faint" }, folding && `${folding}. `, "Click a box for its reasons."),
    ),
    h("div", { class: "panes" }, panes),
  ];
}
