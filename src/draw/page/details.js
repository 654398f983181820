// The side panel: everything about one node, or the members of a folded box.

const selection = { name: null, linked: null, opener: null }; // `linked` is in the page's address

function closeDetails() {
  const panel = byId("details");
  if (panel.contains(document.activeElement))
    (selection.opener?.isConnected ? selection.opener : byId("search")).focus();
  panel.hidden = true;
  selection.linked = null;
  updateAddress();
}

function openDetails(title, content, quietly) {
  const panel = byId("details");
  if (!panel.contains(document.activeElement)) selection.opener = document.activeElement;
  const close = button("×", closeDetails, { "aria-label": "Close details" });
  replace(panel, h("div", { class: "top" }, h("h2", {}, title), close), content);
  panel.hidden = false;
  panel.scrollTop = 0;
  if (!quietly) panel.focus();
}

function nodeList(names) {
  const makeRow = (name) =>
    h(
      "li",
      {},
      nodeLink(name),
      " ",
      h("span", { class: "faint code" }, briefType(data.latest.get(name)?.type ?? "")),
      data.verdictsOf(name).map((verdict) => [" ", badge(verdict)]),
    );
  return paged(h("ul", { class: "plain" }), [...new Set(names)], makeRow, undefined, 40);
}

// One decision, or the same one of several layers.
function remarkItem(layers, withNode) {
  const remark = layers[0];
  const half = remark.graph === "forward" || remark.graph === "backward";
  const bytes = sum(layers, (one) => one.bytes);
  return h(
    "li",
    { class: "remark" },
    h("div", { class: "reason" }, badge(remark.verdict), " ", linkNames(remark.reason)),
    h(
      "div",
      { class: "faint" },
      bytes > 0 && `${formatBytes(bytes)}, `,
      `by ${remark.pass}`,
      half && `, in the ${remark.graph}`,
      remark.other && !remark.reason.includes(remark.other) && [". See ", nodeLink(remark.other)],
    ),
    withNode && layerLinks(layers),
  );
}

function remarkList(remarks, withNode) {
  const bytes = (layers) => sum(layers, (remark) => remark.bytes);
  const rows = withNode
    ? foldLayers(remarks).sort((a, b) => bytes(b) - bytes(a))
    : remarks.map((remark) => [remark]).reverse(); // the last word first
  const makeRow = (layers) => remarkItem(layers, withNode);
  return paged(h("ul", { class: "plain" }), rows, makeRow, undefined, 10);
}

// Why a node is where it is. One whose storage is saved through a view has that view's reason.
function reasonsFor(name, halves) {
  const views = data.raw.saved
    .filter(([own, maker]) => data.text(maker) === name && own !== maker)
    .flatMap(([own]) => data.remarksOf(data.text(own)))
    .filter((remark) => remark.verdict === "saved");
  const remarks = data.remarksOf(name);
  if (views.length || remarks.length)
    return [views.length > 0 && remarkList(views, true), remarkList(remarks, false)];
  const fates = {
    forward: "Only the forward needs it: it is neither saved nor recomputed.",
    backward: "Only the backward computes it.",
  };
  return h("p", { class: "reason" }, fates[halves.map((g) => g.kind)] ?? "No pass changed it.");
}

// The graphs of the result that have it; else the last that did.
function homesOf(name) {
  const body = data.subgraphs.findLast((graph) => graph.find(name));
  if (body)
    return { gone: body !== data.subgraphs.findLast((g) => g.name === body.name), graphs: [body] };
  const stage = data.stages.findLast(({ graphs }) => graphs.some((graph) => graph.find(name)));
  return { gone: stage !== data.stages.at(-1), graphs: stage.graphs.filter((g) => g.find(name)) };
}

function neighbours(name, graph, named) {
  const where = named ? ` in the ${graph.kind}` : "";
  const inputs = graph.find(name).inputs;
  const users = graph.nodes.filter((node) => node.inputs.includes(name)).map((node) => node.name);
  return [
    inputs.length > 0 && [h("h3", {}, `Inputs${where}`), nodeList(inputs)],
    users.length > 0 && [h("h3", {}, `Users${where}`), nodeList(users)],
  ];
}

function describeNode(node) {
  const { gone, graphs } = homesOf(node.name);
  const halves = graphs.filter((graph) => graph.kind === "forward" || graph.kind === "backward");
  const related = data.remarks.filter((r) => r.other === node.name && r.node !== node.name);
  const fact = (title, value) => value && [h("dt", {}, title), h("dd", {}, value)];
  const [place, ...code] = node.source.split("\n");
  // A kernel's results are its getitems.
  const launch = node.op.endsWith("getitem") ? data.latest.get(node.inputs[0]) : node;
  const kernel = launch?.code;
  const body = data.subgraphs.findLast((graph) => kernel?.startsWith(`class ${graph.name}(`));
  return [
    reasonsFor(node.name, halves),
    h(
      "dl",
      {},
      fact("Op", node.op),
      fact("Type", node.type),
      fact("Size", node.bytes > 0 && formatBytes(node.bytes)),
      fact("Module", node.module),
      fact("Subgraph", graphs[0].name),
      fact("Copy of", node.origin && nodeLink(node.origin)),
      fact("Is in", gone ? "no graph now" : halves.map((graph) => graph.kind).join(" and ")),
    ),
    node.call && h("pre", { class: "wrapped", tabindex: 0 }, node.call),
    node.source && [
      h("h3", {}, "Source"),
      h("div", { class: "faint code" }, place),
      code.length > 0 && h("pre", { class: "wrapped", tabindex: 0 }, code.join("\n")),
    ],
    graphs.map((graph) => neighbours(node.name, graph, halves.length > 0)),
    related.length > 0 && [h("h3", {}, "Decisions that name it"), remarkList(related, true)],
    body && [h("h3", {}, `Nodes of ${body.name}`), nodeList(body.nodes.map((n) => n.name))],
    kernel && [
      h("h3", {}, launch.op === "attr" ? "Subgraph" : "Kernel source"),
      h("pre", { tabindex: 0 }, kernel),
    ],
  ];
}

// With `quietly`, the keyboard stays where it is.
function selectNode(name, { quietly = false } = {}) {
  selection.name = selection.linked = name;
  const link = h("a", { id: "node-link", title: "A link to this node" }, "link");
  openDetails(name, describeNode(data.latest.get(name)), quietly);
  byId("details").querySelector("h2").after(link);
  updateAddress();
  markSelection();
}

function selectGroup(caption, names) {
  const [title, ...rows] = caption;
  const remarks = [...new Set(names)].flatMap(data.remarksOf);
  selection.name = names[0];
  selection.linked = null;
  updateAddress();
  openDetails(title, [
    remarks.length > 0 && [h("h3", {}, "Decisions, largest first"), remarkList(remarks, true)],
    rows.map((row) => h("div", { class: "faint" }, row)),
    h("h3", {}, counted(names.length, "node")),
    nodeList(names),
  ]);
  markSelection();
}
