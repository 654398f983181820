// The first view: the main figures, the diagnostics, and the decisions by kind.

// A message, in which the names of nodes are links. Those that are also words are left alone.
function linkNames(message) {
  return message
    .split(/([A-Za-z_]\w*)/)
    .map((word, i) => (i % 2 && /[_\d]/.test(word) ? nodeLink(word) : word));
}

// Notes without a code continue the diagnostic before them. Errors come first.
function diagnosticList() {
  const groups = [];
  for (const entry of data.report.diagnostics)
    if (entry.code || !groups.length) groups.push([entry]);
    else groups.at(-1).push(entry);
  const rank = (group) => ["error", "warning", "note"].indexOf(group[0].severity);
  const makeRow = ([first, ...notes]) =>
    h(
      "li",
      { class: `diagnostic ${first.severity}` },
      h("strong", {}, `${first.severity}: `),
      linkNames(first.message),
      h("span", { class: "faint" }, first.line ? ` line ${first.line}` : "", ` [${first.code}]`),
      notes.length > 0 && h("ul", {}, notes.map((note) => h("li", {}, linkNames(note.message)))),
    );
  groups.sort((a, b) => rank(a) - rank(b));
  return groups.length > 0 && paged(h("ul", { class: "plain" }), groups, makeRow, undefined, 20);
}

function figureCards() {
  const { partition, copies, invalid_outputs: invalid = [] } = data.report;
  const card = (title, figure, detail, className = "") =>
    h("div", { class: `card ${className}` }, h("span", {}, title), h("b", {}, figure), detail);
  const unrepaired = invalid.filter((finding) => !finding.repaired_to).length;
  const sizes = data.result.map((graph) => formatCount(graph.nodes.length));
  const peak = memory.total[data.raw.memory.peakStep];
  return h(
    "div",
    { class: "cards" },
    unrepaired > 0 && card("Invalid", counted(unrepaired, "output"), "see below", "invalid"),
    card("Nodes", sizes.join(" + "), data.result.map((graph) => graph.kind).join(" + ")),
    partition?.saved_bytes >= 0 && [
      card(
        "Saved",
        formatBytes(partition.saved_bytes),
        counted(partition.saved_tensors - partition.saved_inputs, "tensor"),
        "saved",
      ),
      card(
        "Recomputed",
        counted(partition.recomputed_nodes, "node"),
        partition.recomputed_flops ? formatFlops(partition.recomputed_flops) : "no matrix product",
        "recomputed",
      ),
    ],
    peak > 0 && card("Peak", formatBytes(peak), "inputs not counted"),
    copies.removed + copies.kept > 0 &&
      card(
        "Copies",
        `${formatCount(copies.removed)} removed`,
        `${formatBytes(copies.removed_bytes)}; ${formatCount(copies.kept)} kept`,
        "in-place",
      ),
  );
}

// The first node of a folded decision, and a way to the others.
function layerLinks(layers) {
  const others = () => nodeList(layers.slice(1).map((remark) => remark.node));
  const label = `and ${formatCount(layers.length - 1)} like it`;
  return [nodeLink(layers[0].node), layers.length > 1 && disclosure(label, others)];
}

function remarkTable(remarks) {
  const rows = foldLayers(remarks).map((layers) => ({
    ...layers[0],
    layers,
    bytes: sum(layers, (remark) => remark.bytes),
  }));
  const largest = rows.reduce((most, row) => Math.max(most, row.bytes), 0);
  const columns = [
    { title: "Node", key: (row) => row.node, cell: (row) => layerLinks(row.layers) },
    bytesColumn("Bytes", largest),
    textColumn("Pass", (row) => row.pass),
    textColumn("Why", (row) => row.reason, "wide"),
  ];
  return sortableTable(columns, rows, 1, 25);
}

// Its content is made when it is first opened.
function disclosure(label, makeContent) {
  const element = h("details", {}, h("summary", {}, label));
  element.addEventListener("toggle", () => element.append(makeContent()), { once: true });
  return element;
}

function summaryView() {
  const diagnostics = diagnosticList();
  const urgent = data.report.diagnostics.some((entry) => entry.severity !== "note");
  const section = diagnostics && [h("h2", {}, "Diagnostics"), diagnostics];
  const decisions = [...groupBy(data.remarks, (remark) => remark.verdict)].map(([verdict, all]) =>
    disclosure([badge(verdict), ` ${counted(all.length, "decision")}`], () => remarkTable(all)),
  );
  return [
    figureCards(),
    urgent && section,
    h("h2", {}, "Summary"),
    h("pre", { tabindex: 0 }, data.text(data.raw.summary)),
    !urgent && section,
    decisions.length > 0 && [h("h2", {}, "Decisions"), decisions],
    h("p", { class: "faint" }, `Made by graphopt ${data.report.graphopt}.`),
  ];
}
