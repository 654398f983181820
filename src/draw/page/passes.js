// The graph after each pass, side by side. A column only has elements for the rows in sight.

const ROW_HEIGHT = 20;
const CHANGE_SIGNS = { added: "+", gone: "−", changed: "~", moved: "↕", "": " " };
const passColumns = [];

// The graph of the stage before that this one came from.
function ancestorOf(stageIndex, graphIndex) {
  const graphs = data.stages[stageIndex - 1]?.graphs;
  return graphs?.[Math.min(graphIndex, graphs.length - 1)];
}

function changeOf(node, old, moved) {
  if (!old) return "added";
  if (node.call !== old.call || node.type !== old.type) return "changed";
  return moved ? "moved" : "";
}

// Its nodes in order, and among them those that are gone, each after the node that it followed.
function compareGraphs(stage, graph, before) {
  if (!before) return graph.nodes.map((node) => ({ node, change: "" }));
  const split = stage.graphs.length > 1 && before.kind !== graph.kind;
  const homeOf = (name) => (split ? stage.graphs : [graph]).find((other) => other.find(name));
  const goneAfter = new Map();
  let anchor = { name: null, graph: split ? stage.graphs[0] : graph };
  for (const node of before.nodes) {
    const home = homeOf(node.name);
    if (home) anchor = { name: node.name, graph: home };
    else if (anchor.graph === graph) {
      if (!goneAfter.has(anchor.name)) goneAfter.set(anchor.name, []);
      goneAfter.get(anchor.name).push({ node, change: "gone" });
    }
  }
  const rows = goneAfter.get(null) ?? [];
  for (const node of graph.nodes) {
    const remarks = data.remarksOf(node.name);
    const moved = remarks.some((r) => r.verdict === "moved" && r.pass === stage.pass);
    const given = split && node.op === "input";
    const change = given ? "" : changeOf(node, before.find(node.name), moved);
    // In-place writes are decided again for each half, so they show where the halves first do.
    const ofSplit = graph.kind === "backward" && !given ? "recomputed" : "saved";
    const decided = remarks.find((r) =>
      split
        ? r.verdict === ofSplit || (r.pass === "reinplace" && r.graph === graph.kind)
        : r.pass === stage.pass && [graph.kind, "joint"].includes(r.graph),
    );
    rows.push({ node, change, verdict: decided?.verdict });
    for (const row of goneAfter.get(node.name) ?? []) rows.push(row);
  }
  return rows;
}

function listingRow({ node, change, verdict }, index) {
  const chosen = node.name === selection.name;
  const call = node.call.length > 400 ? `${node.call.slice(0, 400)}…` : node.call;
  return h(
    "div",
    {
      class: `line ${change} ${chosen ? "chosen" : ""}`,
      style: `top:${index * ROW_HEIGHT}px`,
      role: "option",
      "aria-selected": String(chosen),
      "data-row": index,
    },
    h("span", { class: "sign" }, CHANGE_SIGNS[change]),
    verdict && [badge(verdict), " "],
    node.op !== "output" && [h("b", {}, node.name), node.op === "input" ? "  " : " = "],
    call,
    h("span", { class: "faint" }, call && "  ", briefType(node.type)),
  );
}

function makeColumn(title, all) {
  const isChange = (row) => row.change || row.verdict;
  const sheet = h("div", { class: "sheet" });
  const list = h("div", { class: "listing", tabindex: 0, role: "listbox" }, sheet);
  list.setAttribute("aria-label", title);
  let rows = all;
  const position = () => rows.findIndex((row) => row.node.name === selection.name);
  const choose = (index) => rows[index] && selectNode(rows[index].node.name, { quietly: true });
  function draw() {
    const first = Math.max(0, Math.floor(list.scrollTop / ROW_HEIGHT) - 10);
    const visible = rows.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 20);
    replace(sheet, visible.map((row, i) => listingRow(row, first + i)));
  }
  function reveal() {
    const top = position() * ROW_HEIGHT;
    const inSight = top >= list.scrollTop && top + ROW_HEIGHT <= list.scrollTop + list.clientHeight;
    if (top >= 0 && !inSight) list.scrollTop = top - list.clientHeight / 2;
    draw();
  }
  function nextChange() {
    const start = position();
    const next = rows.findIndex((row, i) => i > start && isChange(row));
    choose(next < 0 ? rows.findIndex(isChange) : next);
  }
  function filter(onlyChanges) {
    rows = onlyChanges && all.some(isChange) ? all.filter(isChange) : all;
    sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    list.scrollTop = Math.max(0, rows.findIndex((row) => row.node.op !== "input") - 3) * ROW_HEIGHT;
    reveal();
  }
  list.addEventListener("scroll", draw);
  list.addEventListener("click", (event) => choose(event.target.closest(".line")?.dataset.row));
  list.addEventListener("keydown", (event) => {
    const delta = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (event.key === "n") nextChange();
    if (delta === undefined) return;
    event.preventDefault();
    const at = position();
    choose(at < 0 ? Math.ceil(list.scrollTop / ROW_HEIGHT) : at + delta);
  });
  const tallies = [...groupBy(all.filter(isChange), (row) => row.change || row.verdict)].map(
    ([kind, members]) => `${formatCount(members.length)} ${kind}`,
  );
  const size = counted(all.filter((row) => row.change !== "gone").length, "node");
  const element = h(
    "section",
    { class: "pane" },
    h("h3", {}, title, tallies.length > 0 && button("Next change", nextChange)),
    h("p", { class: "faint" }, [size, ...tallies].join(", ")),
    list,
  );
  passColumns.push({ reveal, filter });
  queueMicrotask(() => filter(false)); // once it is in the document
  return element;
}

function stageColumns(stage, stageIndex) {
  return stage.graphs.map((graph, graphIndex) => {
    const before = ancestorOf(stageIndex, graphIndex);
    const half = stage.graphs.length > 1 ? `: ${graph.kind}` : "";
    const title = `${stageIndex ? "after " : ""}${stage.pass}${half}`;
    const same =
      before?.nodes.length === graph.nodes.length &&
      graph.nodes.every((node, i) => node === before.nodes[i]);
    if (!same) return makeColumn(title, compareGraphs(stage, graph, before));
    const later = stage.pass === "reinplace" && data.stages[stageIndex + 1]?.pass === "partition";
    const note = later ? "decided in each half, after partition" : "no change";
    return h("section", { class: "pane unchanged" }, h("h3", {}, `${title}: ${note}`));
  });
}

function markInPasses() {
  for (const column of passColumns) column.reveal();
}

function passesView() {
  const columns = data.stages.map(stageColumns);
  const onchange = (event) => passColumns.forEach((column) => column.filter(event.target.checked));
  const keys = ["added", "gone", "changed", "moved"].map((change) =>
    h("span", { class: `sample ${change}` }, `${CHANGE_SIGNS[change]} ${change}`),
  );
  return [
    h(
      "p",
      { class: "row" },
      h("label", {}, h("input", { type: "checkbox", onchange }), " Only changes"),
      keys,
      h("span", { class: "faint" }, "Click a line to find it in every column."),
    ),
    h("div", { class: "panes" }, columns),
  ];
}
