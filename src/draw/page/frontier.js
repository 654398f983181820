// Memory against recomputation: the plans that a limit can choose from.

const FRONTIER_SERIES = [
  { list: "peak", key: "peak_bytes", option: "--max-peak", className: "gradients" },
  { list: "saved", key: "saved_bytes", option: "--max-saved", className: "saved" },
];

// A staircase, since a limit between two points gets the lower one.
function drawSeries({ root, x, y }, points, className) {
  const stairs = points.map((p, i) =>
    i ? `V${y(p.share)}H${x(p.bytes)}` : `M${x(p.bytes)} ${y(p.share)}`,
  );
  root.append(svg("path", { class: `curve ${className}`, d: stairs.join("") }));
  let last = Infinity;
  for (const point of points) {
    if (Math.abs(last - x(point.bytes)) < 8) continue;
    last = x(point.bytes);
    root.append(svg("circle", { class: `dot ${className}`, cx: last, cy: y(point.share), r: 2.5 }));
  }
}

function describePoint(point) {
  return [
    h("code", {}, `${point.series.option}=${point.bytes}`),
    ` (${formatBytes(point.bytes)}) recomputes for ${formatSeconds(point.recomputed_seconds)}`,
    point.recomputed_flops > 0 && ` (${formatFlops(point.recomputed_flops)})`,
    `, ${point.share.toFixed(1)}% of the forward`,
    point.series.list === "peak" && `, and saves ${formatBytes(point.saved_bytes)}`,
    point.offloaded_bytes > 0 && `, with ${formatBytes(point.offloaded_bytes)} offloaded`,
    ".",
  ];
}

function frontierView() {
  const { frontier, partition } = data.report;
  const measure = frontier?.objective === "flops" ? "flops" : "seconds";
  const shareOf = (point) =>
    (100 * point[`recomputed_${measure}`]) / (frontier[`forward_${measure}`] || Infinity);
  const series = FRONTIER_SERIES.map((one) =>
    (frontier?.[one.list] ?? []).map((point) => ({
      ...point,
      series: one,
      bytes: point[one.key],
      share: shareOf(point),
    })),
  );
  const points = series.flat().sort((a, b) => a.bytes - b.bytes);
  if (!points.at(-1)?.bytes)
    return h("p", {}, "There is no frontier. The partition pass works it out, given sizes.");
  const plans = frontier.default ? [frontier.default, ...points] : points;
  const highest = plans.reduce((most, plan) => Math.max(most, shareOf(plan)), 1);
  const widest = Math.max(points.at(-1).bytes, frontier.default?.peak_bytes ?? 0);
  const step = decimalStep(highest);
  const format = (share) => `${Number(share.toFixed(1))}%`;
  const title = `recomputed ${measure === "flops" ? "FLOPs" : "time"}, against the forward's`;
  const chart = makeChart(
    bytesAxis(widest, "memory limit"),
    { most: Math.ceil(highest / step) * step, step, format, title },
    { tabindex: 0, role: "slider", "aria-label": "Plan", "aria-valuemax": points.length - 1 },
  );
  const { root, x, y } = chart;
  FRONTIER_SERIES.forEach((one, i) => {
    drawSeries(chart, series[i], one.className);
    const at = Math.min(x(partition?.[one.key]), CHART.width - CHART.right);
    if (!at) return;
    const end = at > CHART.width / 2;
    const where = { x: at + (end ? -5 : 5), y: CHART.top + 14 + 16 * i };
    root.append(
      svg("line", { class: "divide", x1: at, x2: at, y1: CHART.top, y2: y(0) }),
      svg(
        "text",
        { class: "strong", ...where, "text-anchor": end ? "end" : "start" },
        `this run: ${one.list} ${formatBytes(partition[one.key])}`,
      ),
    );
  });

  for (const { key } of frontier.default ? FRONTIER_SERIES : []) {
    const top = `${x(frontier.default[key])} ${y(shareOf(frontier.default)) - 5}`;
    root.append(svg("path", { class: "spot", d: `M${top}l5 5l-5 5l-5-5z` }));
  }

  const spot = root.appendChild(svg("circle", { class: "spot", r: 5 }));
  const readout = h("p", { "aria-live": "polite" });
  let current;
  function show(index) {
    current = clamp(index, 0, points.length - 1);
    fill(spot, { cx: x(points[current].bytes), cy: y(points[current].share) }, []);
    root.setAttribute("aria-valuenow", current);
    replace(readout, describePoint(points[current]));
  }
  root.addEventListener("pointermove", (event) => {
    const screen = root.getScreenCTM();
    const away = (point) => {
      const at = new DOMPoint(x(point.bytes), y(point.share)).matrixTransform(screen);
      return Math.hypot(at.x - event.clientX, at.y - event.clientY);
    };
    const distances = points.map(away);
    show(distances.reduce((best, distance, i) => (distance < distances[best] ? i : best), 0));
  });
  onArrows(root, Math.ceil(points.length / 20), (delta) => show(current + delta));
  show(points.length - 1);
  return [
    h("h2", {}, "Memory against recomputation"),
    h(
      "p",
      { class: "faint" },
      `Each point is a plan that a limit can choose. Times are estimates for ${frontier.device}. `,
      "Point at the plot, or use the arrow keys on it, for the option that gives a plan.",
    ),
    root,
    h(
      "p",
      { class: "row" },
      legendItem("gradients", "limit on the peak (dashed)"),
      legendItem("saved", "limit on what is saved"),
      frontier.default && h("span", {}, "◇ the plan with no limit: its saved bytes and its peak"),
    ),
    readout,
  ];
}
