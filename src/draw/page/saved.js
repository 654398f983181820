// The tensors that the forward keeps for the backward.

// A view is charged to the line and the module that made its storage.
function savedRows() {
  return data.raw.saved.map(([own, maker, bytes]) => {
    const { name, type } = data.latest.get(data.text(own));
    const reason = data.remarksOf(name).find((remark) => remark.verdict === "saved")?.reason ?? "";
    return { ...data.latest.get(data.text(maker)), name, type, bytes, reason };
  });
}

const SAVED_GROUPINGS = {
  "module, all layers together": (row) => row.module.replace(/(^|\.)\d+(?=\.|$)/g, "$1*"),
  module: (row) => row.module,
  "source line": (row) => briefSource(row.source),
  op: (row) => row.op,
  nothing: null,
};

function savedTable(rows, pageSize) {
  const largest = rows.reduce((most, row) => Math.max(most, row.bytes), 0);
  const columns = [
    { title: "Tensor", key: (row) => row.name, cell: (row) => nodeLink(row.name) },
    bytesColumn("Bytes", largest),
    textColumn("Type", (row) => briefType(row.type), "code"),
    rows.some((row) => row.module) && textColumn("Module", (row) => row.module, "code"),
    textColumn("Why it is saved", (row) => row.reason, "wide"),
  ];
  return sortableTable(columns.filter(Boolean), rows, 1, pageSize);
}

function savedGroups(rows, key) {
  const total = sum(rows, (row) => row.bytes);
  const groups = [...groupBy(rows, key)].map(([name, members]) => ({
    name: name || "(none)",
    members,
    bytes: sum(members, (row) => row.bytes),
  }));
  const cell = (group) =>
    disclosure(h("code", {}, group.name), () => savedTable(group.members, 10));
  const count = (group) => group.members.length;
  const share = (group) => `${total ? ((100 * group.bytes) / total).toFixed(1) : 0}%`;
  const columns = [
    bytesColumn("Bytes", groups.reduce((most, group) => Math.max(most, group.bytes), 0)),
    { title: "Share", numeric: true, key: (group) => group.bytes, cell: share },
    { title: "Tensors", numeric: true, key: count, cell: (group) => formatCount(count(group)) },
    { title: "Group", key: (group) => group.name, cell, class: "wide" },
  ];
  return sortableTable(columns, groups, 0);
}

function savedView() {
  const all = savedRows();
  if (!all.length) return h("p", {}, "Nothing is saved. The partition pass decides what is.");
  const costly = all.filter((row) => row.bytes);
  const names = Object.keys(SAVED_GROUPINGS).filter(
    (name) => !name.startsWith("module") || all.some((row) => row.module),
  );
  const grouping = h("select", { onchange: show }, names.map((name) => h("option", {}, name)));
  const free = h("input", { type: "checkbox", onchange: show, checked: !costly.length });
  const table = h("div");
  function show() {
    const rows = free.checked ? all : costly;
    const key = SAVED_GROUPINGS[grouping.value];
    replace(table, key ? savedGroups(rows, key) : savedTable(rows));
  }
  if (costly.length <= 20) grouping.value = "nothing";
  show();
  const total = formatBytes(sum(all, (row) => row.bytes));
  const rest = formatCount(all.length - costly.length);
  return [
    h("h2", {}, `Saved for the backward: ${total} in ${counted(costly.length, "tensor")}`),
    h(
      "p",
      { class: "row" },
      h("label", {}, "Group by ", grouping),
      h("label", {}, free, ` Include ${rest} that add no memory (inputs, views, sizes)`),
    ),
    table,
  ];
}
