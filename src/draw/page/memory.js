// Memory over the step, and what is alive at any point of it.

const memory = (() => {
  const { steps, allocations, classes } = data.raw.memory;
  const layers = classes.map(() => new Float64Array(steps.length + 1));
  const total = new Float64Array(steps.length);
  for (const [, , , kind, bytes, first, last] of allocations) {
    layers[kind][first] += bytes;
    layers[kind][last + 1] -= bytes;
  }
  for (const layer of layers)
    for (let step = 0; step < steps.length; step++) {
      layer[step + 1] += layer[step];
      total[step] += layer[step];
    }
  return { layers, total, classes: classes.map(data.text) };
})();

// One step for each column of the plot: the highest in it, so that no peak is lost.
function sampleSteps() {
  const count = memory.total.length;
  const stride = Math.ceil(count / CHART.width);
  const samples = [];
  for (let start = 0; start < count; start += stride) {
    const end = Math.min(count, start + stride);
    let step = start;
    for (let i = start; i < end; i++) if (memory.total[i] > memory.total[step]) step = i;
    samples.push({ start, end, step });
  }
  return samples;
}

// The classes that live longest lie lowest.
function stackingOrder() {
  const order = ["saved", "outputs", "gradients", "recomputed"];
  const rank = (kind) => (order.indexOf(memory.classes[kind]) + 5) % 5;
  return [...memory.classes.keys()].sort((a, b) => rank(a) - rank(b));
}

function drawLayers({ root, x, y }, samples) {
  const heights = samples.map(() => 0);
  const paths = stackingOrder().map((kind) => {
    const outline = samples.map(({ end, step }, i) => {
      heights[i] += memory.layers[kind][step];
      return `V${y(heights[i]).toFixed(1)}H${x(end).toFixed(1)}`;
    });
    const d = `M${x(0)} ${y(0)}${outline.join("")}V${y(0)}Z`;
    return svg("path", { class: `layer ${memory.classes[kind]}`, d });
  });
  root.append(...paths.reverse());
}

function aliveTable(step) {
  const alive = data.raw.memory.allocations
    .filter((row) => row[5] <= step && step <= row[6])
    .map(([name, origin, type, kind, bytes]) => {
      const node = data.latest.get(data.text(name)) ?? data.latest.get(data.text(origin));
      const [own, kindName] = [data.text(name), memory.classes[kind]];
      return { name: own, node, type: briefType(data.text(type)), kind: kindName, bytes };
    });
  const largest = alive.reduce((most, row) => Math.max(most, row.bytes), 0);
  const columns = [
    { title: "Tensor", key: (row) => row.name, cell: (row) => nodeLink(row.node?.name, row.name) },
    bytesColumn("Bytes", largest),
    { title: "Kind", key: (row) => row.kind, cell: (row) => legendItem(row.kind, row.kind) },
    textColumn("Type", (row) => row.type, "code"),
    textColumn("Source", (row) => briefSource(row.node?.source ?? ""), "code wide"),
  ];
  return sortableTable(columns, alive, 1, 25);
}

function memoryNote(peak) {
  const planned = data.report.partition?.peak_bytes;
  return h(
    "p",
    { class: "faint" },
    `What the graph allocates under the ${data.raw.memory.model} model; inputs are not counted. `,
    planned > 0 &&
      formatBytes(planned) !== formatBytes(peak) &&
      `The summary's ${formatBytes(planned)} is the peak as partition left it, before later ` +
        "passes and in-place writes. ",
    "Click the plot, or use the arrow keys on it, to see another step.",
  );
}

function memoryView() {
  const { steps, peakStep, backwardStep } = data.raw.memory;
  const peak = memory.total[peakStep];
  if (!peak) return h("p", {}, "The graph allocates nothing, or its sizes are not known.");
  const step = Math.max(1, decimalStep(steps.length));
  const chart = makeChart(
    { most: steps.length, step, format: formatCount, title: "nodes, in the order they run" },
    bytesAxis(peak * 1.05, "memory alive"),
    { tabindex: 0, role: "slider", "aria-label": "Step", "aria-valuemax": steps.length - 1 },
  );
  const { root, x, y } = chart;
  const rule = (className, at) =>
    svg("line", { class: className, x1: x(at), x2: x(at), y1: CHART.top - 4, y2: y(0) });
  const label = (at, height, anchor, text) =>
    svg("text", { class: "strong", x: at, y: height, "text-anchor": anchor }, text);
  drawLayers(chart, sampleSteps());
  if (backwardStep)
    root.append(
      rule("divide", backwardStep),
      label(x(backwardStep) - 6, 14, "end", "← forward"),
      label(x(backwardStep) + 6, 14, "start", "backward →"),
    );
  const late = peakStep > steps.length * 0.8;
  root.append(
    svg("circle", { class: "spot", cx: x(peakStep + 0.5), cy: y(peak), r: 4 }),
    label(
      x(peakStep + 0.5) + (late ? -8 : 8),
      y(peak) - 5,
      late ? "end" : "start",
      `peak ${formatBytes(peak)}`,
    ),
  );

  const cursor = root.appendChild(svg("g"));
  const alive = h("div");
  let current;
  function show(wanted) {
    current = clamp(Math.floor(wanted), 0, steps.length - 1);
    const name = data.text(steps[current]);
    const amount = formatBytes(memory.total[current]);
    root.setAttribute("aria-valuenow", current);
    root.setAttribute("aria-valuetext", `${name}: ${amount}`);
    replace(cursor, rule("cursor", current + 0.5));
    const keys = stackingOrder().map((kind) => {
      const bytes = formatBytes(memory.layers[kind][current]);
      return legendItem(memory.classes[kind], `${memory.classes[kind]} `, h("b", {}, bytes));
    });
    const where = current === peakStep ? "the peak" : `step ${formatCount(current)}`;
    replace(
      alive,
      h("h2", {}, `Alive at ${where}: ${amount}, while `, nodeLink(name), " runs"),
      h("p", { class: "row" }, keys, current !== peakStep && button("Go to the peak", toPeak)),
      aliveTable(current),
    );
  }
  function toPeak() {
    show(peakStep);
    root.focus();
  }
  root.addEventListener("click", (event) => show(chart.valueAt(event)));
  onArrows(root, Math.ceil(steps.length / 50), (delta) => show(current + delta));
  show(peakStep);
  return [h("h2", {}, "Memory over the step"), memoryNote(peak), root, alive];
}
