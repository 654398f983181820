// The data that page_data.c writes. Every text outside `report` is an index into `strings`.
//
//   report    as --report writes it, without remarks
//   nodes     [name, op, type, call, source, module, code, origin, bytes, ...names of inputs]
//   graphs    {kind, nodes: indices into `nodes`}
//   stages    [pass, ...indices into `graphs`]
//   subgraphs [name, index into `graphs`], oldest first. Their nodes are named SUBGRAPH.NODE
//   remarks   [node, verdict, reason, other, graph, pass, bytes]
//   saved     [name, the node that made its storage, bytes]
//   memory    {model, peakStep, backwardStep, classes, steps: names,
//              allocations: [name, origin, type, class, bytes, first step, last step],
//              host: the same for the tensors in host memory}
//   pictures  [name, SVG]
//   boxes     [how many of the names are one layer's calls, ...the names of its nodes]

const data = (() => {
  const raw = JSON.parse(byId("data").textContent);
  const text = (index) => raw.strings[index];

  const nodes = raw.nodes.map((row) => ({
    name: text(row[0]),
    op: text(row[1]),
    type: text(row[2]),
    call: text(row[3]),
    source: text(row[4]),
    module: text(row[5]),
    code: text(row[6]),
    origin: text(row[7]),
    bytes: row[8],
    inputs: row.slice(9).map(text),
  }));
  const graphs = raw.graphs.map((graph) => {
    const own = graph.nodes.map((index) => nodes[index]);
    let byName;
    const find = (name) => (byName ??= new Map(own.map((node) => [node.name, node]))).get(name);
    return { ...graph, nodes: own, find };
  });
  const stages = raw.stages.map(([pass, ...indices]) => ({
    pass: text(pass),
    graphs: indices.map((index) => graphs[index]),
  }));
  const subgraphs = raw.subgraphs.map(([name, index]) => ({ ...graphs[index], name: text(name) }));
  const remarks = raw.remarks.map((row) => {
    const [node, verdict, reason, other, graph, pass] = row.slice(0, 6).map(text);
    return { node, verdict, reason, other, graph, pass, bytes: row[6] };
  });
  const remarksByNode = groupBy(remarks, (remark) => remark.node);

  // Each name as it was last computed, rather than as the backward receives it.
  const latest = new Map();
  for (const node of nodes)
    if (node.op !== "input" || !latest.has(node.name)) latest.set(node.name, node);

  const remarksOf = (name) => remarksByNode.get(name) ?? [];
  return {
    raw,
    text,
    report: raw.report,
    stages,
    subgraphs,
    remarks,
    latest,
    result: stages.at(-1).graphs,
    knows: (name) => latest.has(name),
    remarksOf,
    verdictsOf: (name) => [...new Set(remarksOf(name).map((remark) => remark.verdict))],
  };
})();

// "f32[4, 8][8, 1]cpu" as "f32[4, 8]".
function briefType(type) {
  const brief = type.replace(/\](\[[^\]]*\])?([a-z]+(:\d+)?)?/g, "]");
  return brief.length > 80 ? `${brief.slice(0, 80)}…` : brief;
}

// "dir/model.py:12 in forward\ny = x" as "model.py:12: y = x".
function briefSource(source) {
  const [place, ...code] = source.split("\n");
  return [place.replace(/ in \S+$/, "").replace(/^.*\//, ""), ...code].filter(Boolean).join(": ");
}

// Decisions that differ only in the layer that they are about, as lists, in their first one's order.
function foldLayers(remarks) {
  const key = (remark) => {
    const node = data.latest.get(remark.node);
    const reason = remark.reason.replace(/_\d+\b/g, "");
    const module = node?.module.replace(/\d+/g, "*");
    const placed = node && (node.source || module || !node.inputs.length);
    const about = placed ? [node.op, node.type, node.source, module] : remark.node;
    return JSON.stringify([remark.verdict, remark.pass, remark.graph, reason, about]);
  };
  return [...groupBy(remarks, key).values()];
}
