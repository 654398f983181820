// Opens a folded box in place. What lies below it moves down, and its nodes are drawn in the gap.

const CELL = { width: 168, height: 36, gapX: 12, gapY: 16, margin: 12 };
const MOST_EXPANDED = 60;
const expansions = new Map(); // by picture: the box that is open, and how to undo that

// Each node lies one row below the lowest of its operands. Inputs wait until they are needed.
function rowsOf(nodes) {
  const rowOf = new Map();
  for (const node of nodes)
    rowOf.set(node.name, Math.max(-1, ...node.inputs.map((name) => rowOf.get(name) ?? -1)) + 1);
  for (const node of [...nodes].reverse()) {
    const users = nodes.filter((user) => user.inputs.includes(node.name));
    if (users.length) rowOf.set(node.name, Math.min(...users.map((u) => rowOf.get(u.name))) - 1);
  }
  const rows = groupBy(nodes, (node) => rowOf.get(node.name));
  return [...rows.keys()].sort((a, b) => a - b).map((row) => rows.get(row));
}

function drawMember(node, x, y) {
  const short = (text) => (text.length > 26 ? `${text.slice(0, 25)}…` : text);
  const verdict = data.verdictsOf(node.name).at(-1) ?? "";
  const line = (dy, className, text) =>
    svg("text", { x: x + CELL.width / 2, y: y + dy, class: className }, short(text));
  const element = svg(
    "g",
    { class: `member ${verdict}` },
    svg("rect", { x, y, width: CELL.width, height: CELL.height, rx: 5 }),
    line(15, "name", node.name),
    line(29, "", [verdict.replace("-", " "), briefType(node.type)].filter(Boolean).join(" · ")),
  );
  return asButton(element, node.name, () => selectNode(node.name));
}

// The frame with the nodes, centred under `middle` as far as `left` allows.
function drawMembers(names, middle, left, top) {
  const nodes = names.slice(0, MOST_EXPANDED).map((name) => data.latest.get(name));
  const rows = rowsOf(nodes);
  const [stepX, stepY] = [CELL.width + CELL.gapX, CELL.height + CELL.gapY];
  const width = Math.max(...rows.map((row) => row.length)) * stepX - CELL.gapX + 2 * CELL.margin;
  const rest = names.length - nodes.length;
  const height = rows.length * stepY - CELL.gapY + 2 * CELL.margin + (rest ? 18 : 0);
  const x = Math.max(left, middle - width / 2);
  const places = new Map();
  rows.forEach((row, r) =>
    row.forEach((node, i) => {
      const start = x + (width - row.length * stepX + CELL.gapX) / 2;
      places.set(node.name, [start + i * stepX, top + CELL.margin + r * stepY]);
    }),
  );
  const arrow = (from, to) => {
    const [[x1, y1], [x2, y2]] = [places.get(from), places.get(to)];
    const half = CELL.width / 2;
    // One that skips rows bows out, so that it is not hidden behind the nodes between.
    const bow = y2 - y1 > stepY && x1 === x2 ? half + 34 : 0;
    const [from_, to_] = [y1 + CELL.height, y2];
    const d = `M${x1 + half} ${from_}C${x1 + half + bow} ${from_ + 6} ${x2 + half + bow} ${to_ - 6}`;
    return svg("path", { class: "link", d: `${d} ${x2 + half} ${to_}` });
  };
  const element = svg(
    "g",
    { class: "members" },
    svg("rect", { class: "frame", x, y: top, width, height, rx: 8 }),
    nodes.map((node) => node.inputs.filter((n) => places.has(n)).map((n) => arrow(n, node.name))),
    nodes.map((node) => drawMember(node, ...places.get(node.name))),
    rest > 0 &&
      svg("text", { x: x + width / 2, y: top + height - 9 }, `and ${formatCount(rest)} more`),
  );
  return { element, right: x + width, height };
}

// Boxes move whole. Arrows and frames that cross the cut are stretched.
function makeRoom(graph, cut, room, change) {
  const moved = (y) => (Number(y) > cut + 1 ? Number(y) + room : y);
  for (const node of graph.querySelectorAll("g.node"))
    if (node.getBBox().y > cut - 1) change(node, "transform", `translate(0 ${room})`);
  for (const part of graph.querySelectorAll("path, polygon, text")) {
    if (part.closest("g.node")) continue;
    const key = { path: "d", polygon: "points", text: "y" }[part.tagName];
    const old = part.getAttribute(key);
    change(part, key, key === "y" ? moved(old) : old.replace(/(?<=,)-?[\d.]+/g, moved));
  }
}

function toggleBox(box, names) {
  const root = box.ownerSVGElement;
  const open = expansions.get(root);
  open?.undo();
  expansions.delete(root);
  if (open?.box === box) return;
  const changes = [];
  const change = (element, key, value) => {
    changes.push([element, key, element.getAttribute(key)]);
    element.setAttribute(key, value);
  };
  const graph = root.querySelector("g.graph");
  const own = box.getBBox();
  const beside = [...graph.querySelectorAll("g.node")]
    .map((node) => node.getBBox())
    .filter((other) => other.y < own.y + own.height && other.y + other.height > own.y);
  const cut = Math.max(...beside.map((other) => other.y + other.height));
  const middle = own.x + own.width / 2;
  const { element, right, height } = drawMembers(names, middle, 0, cut + CELL.gapY);
  const room = height + CELL.gapY + 4;
  makeRoom(graph, cut, room, change);
  element.prepend(svg("path", { class: "stem", d: `M${middle} ${own.y + own.height}V${cut + 17}` }));
  graph.append(element);
  const view = root.viewBox.baseVal;
  const resize = (width, tall) => {
    const scale = root.clientWidth / view.width;
    const viewBox = `0 0 ${width} ${tall}`;
    fill(root, { viewBox, width: width * scale, height: tall * scale }, []);
  };
  const before = [view.width, view.height];
  resize(Math.max(view.width, right + 2 * CELL.margin), view.height + room);
  change(box, "aria-expanded", true);
  for (const part of [element, box]) part.scrollIntoView({ block: "nearest", inline: "nearest" });
  function undo() {
    element.remove();
    for (const [target, key, old] of changes)
      if (old === null) target.removeAttribute(key);
      else target.setAttribute(key, old);
    resize(before[0], before[1]);
  }
  expansions.set(root, { box, undo });
}
