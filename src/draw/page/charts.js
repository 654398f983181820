// Axes and legends, for the two plots.

const CHART = { width: 960, height: 320, left: 72, right: 36, top: 26, bottom: 44 };

function decimalStep(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  return [1, 2, 5, 10].map((k) => k * power).find((step) => most / step <= 6);
}

const binaryStep = (most) => 2 ** Math.max(0, Math.ceil(Math.log2(most / 7)));

// An axis has `most`, perhaps `least`, the `step` between its ticks, a `format` for them and a `title`.
function makeChart(across, up, attributes) {
  const { width, height, left, right, top, bottom } = CHART;
  const least = across.least ?? 0;
  const x = (value) => left + ((value - least) / (across.most - least)) * (width - left - right);
  const y = (value) => height - bottom - (value / up.most) * (height - top - bottom);
  function ticks({ least: from = 0, most, step }) {
    const first = Math.ceil(from / step);
    const length = Math.floor(most / step + 1e-9) + 1 - first;
    return Array.from({ length }, (_, i) => (first + i) * step);
  }
  const root = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, ...attributes },
    ticks(up).map((value) => [
      svg("line", { class: "grid", x1: left, x2: width - right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, up.format(value)),
    ]),
    ticks(across).map((value) =>
      svg("text", { x: x(value), y: y(0) + 17, "text-anchor": "middle" }, across.format(value)),
    ),
    svg("text", { x: (left + width) / 2, y: height - 6, "text-anchor": "middle" }, across.title),
    svg("text", { x: 4, y: 12 }, up.title),
  );
  // The value across that lies under the pointer.
  function valueAt(event) {
    const point = new DOMPoint(event.clientX, event.clientY);
    const inside = point.matrixTransform(root.getScreenCTM().inverse());
    return least + clamp((inside.x - left) / (width - left - right), 0, 1) * (across.most - least);
  }
  return { root, x, y, valueAt };
}

function bytesAxis(most, title) {
  const step = binaryStep(most);
  const format = (bytes) => formatBytes(bytes).replace(".0 ", " ");
  return { most: Math.max(1, Math.ceil(most / step)) * step, step, format, title };
}

function legendItem(className, ...label) {
  return h("span", { class: "key" }, h("span", { class: `swatch ${className}` }), label);
}

// Calls `move(delta)` for the arrow and page keys, and with an infinite one for Home and End.
function onArrows(element, page, move) {
  const deltas = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page };
  element.addEventListener("keydown", (event) => {
    const delta = { ...deltas, Home: -Infinity, End: Infinity }[event.key];
    if (!delta || event.altKey) return;
    event.preventDefault();
    move(delta);
  });
}
