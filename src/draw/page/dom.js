// Building elements. Text from the input only ever becomes text nodes and attribute values.

/** @type {(id: string) => any} */
const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replace(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

// For SVG, which has no buttons of its own.
function asButton(element, label, onclick) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick();
  };
  return fill(element, { tabindex: 0, role: "button", "aria-label": label, onclick, onkeydown }, []);
}

const formatCount = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit + 1 < units.length; unit++) value /= base;
  return `${value.toFixed(unit ? 1 : 0)} ${units[unit]}`;
}

const formatBytes = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const formatFlops = (flops) => scaled(flops, 1000, [..." kMGTPE"].map((u) => `${u.trim()}FLOP`));
const formatSeconds = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);

function badge(verdict) {
  return h("span", { class: `badge ${verdict}` }, verdict.replace("-", " "));
}

function nodeLink(name, label = name) {
  return data.knows(name) ? button(label, () => selectNode(name), { class: "link" }) : label;
}

// Appends rows a page at a time, so that a long list costs nothing until it is read.
function paged(parent, items, makeRow, wrap = (more) => more, size = 100) {
  let shown = 0;
  function showMore(event) {
    const rows = items.slice(shown, (shown += size)).map(makeRow);
    control.remove();
    parent.append(...rows);
    if (event) rows[0].querySelector("button")?.focus();
    more.textContent = `Show more (${formatCount(items.length - shown)} left)`;
    if (shown < items.length) parent.append(control);
  }
  const more = button("", showMore);
  const control = wrap(more);
  showMore();
  return parent;
}

// Each column has a `title`, a `cell(row)` and a `key(row)` to sort by; numbers sort largest first.
function sortableTable(columns, rows, sortedBy, pageSize) {
  const table = h("table");
  const order = new Intl.Collator("en", { numeric: true });
  const cellClass = (column) => (column.numeric ? "number" : column.class);
  const makeRow = (row) =>
    h("tr", {}, columns.map((column) => h("td", { class: cellClass(column) }, column.cell(row))));
  const headers = columns.map((column) =>
    h("th", { class: column.numeric && "number" }, button(column.title, () => sort(column))),
  );
  let current, descending;
  function sort(column) {
    descending = column === current ? !descending : Boolean(column.numeric);
    current = column;
    const compare = column.numeric ? (a, b) => a - b : order.compare;
    const sorted = [...rows].sort(
      (a, b) => (descending ? -1 : 1) * compare(column.key(a), column.key(b)),
    );
    headers.forEach((header, i) => {
      const state = descending ? "descending" : "ascending";
      header.setAttribute("aria-sort", columns[i] === column ? state : "none");
    });
    table.tBodies[0]?.remove();
    const wrap = (more) => h("tr", {}, h("td", { colspan: columns.length }, more));
    table.append(paged(h("tbody"), sorted, makeRow, wrap, pageSize));
  }
  table.append(h("thead", {}, h("tr", {}, headers)));
  sort(columns[sortedBy]);
  return table;
}

function textColumn(title, key, className) {
  return { title, key, cell: key, class: className };
}

function bytesColumn(title, largest) {
  const cell = (row) => [
    formatBytes(row.bytes),
    h("span", { class: "bar" }, h("span", { style: `width:${(100 * row.bytes) / (largest || 1)}%` })),
  ];
  return { title, numeric: true, key: (row) => row.bytes, cell };
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}
