// Memory over the step, and what is alive at any point of it.

const memory = (() => {
  const { steps, allocations, classes, host } = data.raw.memory;
  const layers = classes.map(() => new Float64Array(steps.length + 1));
  const total = new Float64Array(steps.length);
  for (const [, , , kind, bytes, first, last] of allocations) {
    layers[kind][first] += bytes;
    layers[kind][last + 1] -= bytes;
  }
  const onHost = new Float64Array(steps.length + 1);
  for (const [, , , , bytes, first, last] of host) {
    onHost[first] += bytes;
    onHost[last + 1] -= bytes;
  }
  for (let step = 0; step < steps.length; step++) onHost[step + 1] += onHost[step];
  for (const layer of layers)
    for (let step = 0; step < steps.length; step++) {
      layer[step + 1] += layer[step];
      total[step] += layer[step];
    }
  return { layers, total, onHost, classes: classes.map(data.text) };
})();

// One step for each column of the plot: the highest in it, so that no peak is lost.
function sampleSteps(from, to) {
  const stride = Math.ceil((to - from) / CHART.width);
  const samples = [];
  for (let start = from; start < to; start += stride) {
    const end = Math.min(to, start + stride);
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
    const d = `M${x(samples[0].start)} ${y(0)}${outline.join("")}V${y(0)}Z`;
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
    "Click the plot, or use the arrow keys on it, to see another step. Drag across it to zoom.",
  );
}

function stepAxis(from, to) {
  const step = Math.max(1, decimalStep(to - from));
  return { least: from, most: to, step, format: formatCount, title: "nodes, in the order they run" };
}

// It has a plot of its own, since it may be many times the device's peak.
function hostChart(from, to) {
  const samples = sampleSteps(from, to);
  const highest = Math.max(1, ...samples.map(({ step }) => memory.onHost[step]));
  const up = bytesAxis(highest * 1.05, "offloaded to host memory");
  const { root, x, y } = makeChart(stepAxis(from, to), up, { role: "img", "aria-label": up.title });
  const outline = samples.map(
    ({ end, step }) => `V${y(memory.onHost[step]).toFixed(1)}H${x(end).toFixed(1)}`,
  );
  const d = `M${x(from)} ${y(0)}${outline.join("")}V${y(0)}Z`;
  root.append(svg("path", { class: "layer moved", d }));
  return root;
}

// The plot of the steps from `from` up to `to`, as high as the most that is alive among them.
function memoryChart(from, to) {
  const { steps, peakStep, backwardStep } = data.raw.memory;
  const samples = sampleSteps(from, to);
  const highest = Math.max(...samples.map(({ step }) => memory.total[step]));
  const chart = makeChart(
    stepAxis(from, to),
    bytesAxis(highest * 1.05, "memory alive"),
    { tabindex: 0, role: "slider", "aria-label": "Step", "aria-valuemax": steps.length - 1 },
  );
  const { root, x, y } = chart;
  const rule = (className, at) =>
    svg("line", { class: className, x1: x(at), x2: x(at), y1: CHART.top - 4, y2: y(0) });
  const label = (at, height, anchor, text) =>
    svg("text", { class: "strong", x: at, y: height, "text-anchor": anchor }, text);
  drawLayers(chart, samples);
  if (backwardStep > from && backwardStep < to)
    root.append(
      rule("divide", backwardStep),
      label(x(backwardStep) - 6, 14, "end", "← forward"),
      label(x(backwardStep) + 6, 14, "start", "backward →"),
    );
  if (peakStep >= from && peakStep < to) {
    const [at, peak] = [x(peakStep + 0.5), memory.total[peakStep]];
    const late = at > CHART.width * 0.8;
    root.append(
      svg("circle", { class: "spot", cx: at, cy: y(peak), r: 4 }),
      label(at + (late ? -8 : 8), y(peak) - 5, late ? "end" : "start", `peak ${formatBytes(peak)}`),
    );
  }
  return { ...chart, rule, cursor: root.appendChild(svg("g")) };
}

// Calls `onClick(step)` for a click, and `onRange(from, to)` for a drag.
function onPointer({ root, x, y, valueAt }, onClick, onRange) {
  const band = root.appendChild(svg("rect", { class: "band", y: CHART.top }));
  let start = null;
  const rangeTo = (event) => [start, valueAt(event)].sort((a, b) => a - b);
  root.addEventListener("pointerdown", (event) => {
    start = valueAt(event);
    root.setPointerCapture(event.pointerId);
  });
  root.addEventListener("pointermove", (event) => {
    if (start === null) return;
    const [from, to] = rangeTo(event);
    fill(band, { x: x(from), width: x(to) - x(from), height: y(0) - CHART.top }, []);
  });
  root.addEventListener("pointerup", (event) => {
    if (start === null) return;
    const [from, to] = rangeTo(event);
    start = null;
    band.removeAttribute("width");
    if (x(to) - x(from) > 6) onRange(from, to);
    else onClick(from);
  });
}

function memoryView() {
  const { steps, peakStep } = data.raw.memory;
  const peak = memory.total[peakStep];
  if (!peak) return h("p", {}, "The graph allocates nothing, or its sizes are not known.");
  const [plot, alive] = [h("div"), h("div")];
  const offloads = data.raw.memory.host.length > 0;
  let chart, from, to;
  let current = peakStep;
  function zoom(start, end) {
    const span = clamp(Math.ceil(end) - Math.floor(start), Math.min(4, steps.length), steps.length);
    from = clamp(Math.floor(start), 0, steps.length - span);
    to = from + span;
    const hadFocus = plot.contains(document.activeElement);
    chart = memoryChart(from, to);
    onPointer(chart, (step) => show(Math.min(step, to - 1)), zoom);
    onArrows(chart.root, Math.ceil(span / 50), (delta) => show(current + delta));
    replace(plot, chart.root, offloads && hostChart(from, to));
    if (hadFocus) chart.root.focus();
    show(clamp(current, from, to - 1));
  }
  // Keeps the current step in the middle.
  const zoomTo = (span) => zoom(current - Math.floor(span / 2), current + Math.ceil(span / 2));
  function show(wanted) {
    current = clamp(Math.floor(wanted), 0, steps.length - 1);
    if (current < from || current >= to) return zoomTo(to - from);
    const name = data.text(steps[current]);
    const amount = formatBytes(memory.total[current]);
    fill(chart.root, { "aria-valuenow": current, "aria-valuetext": `${name}: ${amount}` }, []);
    replace(chart.cursor, chart.rule("cursor", current + 0.5));
    const keys = stackingOrder().map((kind) => {
      const bytes = formatBytes(memory.layers[kind][current]);
      return legendItem(memory.classes[kind], `${memory.classes[kind]} `, h("b", {}, bytes));
    });
    if (offloads)
      keys.push(legendItem("moved", "on the host ", h("b", {}, formatBytes(memory.onHost[current]))));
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
    chart.root.focus();
  }
  zoom(0, steps.length);
  const zooms = h(
    "span",
    { class: "choices" },
    button("−", () => zoomTo((to - from) * 2), { "aria-label": "Zoom out" }),
    button("+", () => zoomTo((to - from) / 2), { "aria-label": "Zoom in" }),
    button("all", () => zoom(0, steps.length), { "aria-label": "Show the whole step" }),
  );
  return [h("h2", {}, "Memory over the step"), memoryNote(peak), zooms, plot, alive];
}
