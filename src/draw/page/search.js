// Finds nodes by name, op, type, module, source line or verdict. Every word must match.

const MOST_MATCHES = 50;

// Most texts are shared by many nodes, so each is looked at once.
function matcherOf(word) {
  const known = new Map();
  const holds = (text) => {
    if (!known.has(text)) known.set(text, text.toLowerCase().includes(word));
    return known.get(text);
  };
  return (node, name) =>
    name.includes(word) ||
    holds(node.op) ||
    holds(node.type) ||
    holds(node.module) ||
    holds(node.source) ||
    (node.op === "input" && holds(node.call)) ||
    data.remarksOf(node.name).some((remark) => holds(remark.verdict));
}

function findNodes(query) {
  const words = query.toLowerCase().split(/\s+/);
  const matchers = words.map(matcherOf);
  const ranks = [[], [], [], []];
  for (const node of data.latest.values()) {
    const name = node.name.toLowerCase();
    if (!matchers.every((matches) => matches(node, name))) continue;
    const at = name.indexOf(words[0]);
    ranks[name === words[0] ? 0 : at === 0 ? 1 : at > 0 ? 2 : 3].push(node);
  }
  return ranks.flat();
}

function setUpSearch() {
  const [input, list] = [byId("search"), byId("matches")];
  let found = [];
  let active = 0;
  function setOpen(open) {
    list.hidden = !open;
    input.setAttribute("aria-expanded", open);
  }
  function choose(node) {
    setOpen(false);
    selectNode(node.name);
  }
  function activate(index) {
    active = clamp(index, 0, Math.min(found.length, MOST_MATCHES) - 1);
    list.querySelectorAll("[role=option]").forEach((option, i) => {
      option.setAttribute("aria-selected", String(i === active));
      if (i === active) option.scrollIntoView({ block: "nearest" });
    });
    input.setAttribute("aria-activedescendant", `match-${active}`);
  }
  function makeOption(node, i) {
    const about = [briefType(node.type), node.module, briefSource(node.source)];
    return h(
      "li",
      { id: `match-${i}`, role: "option", onclick: () => choose(node) },
      h("b", { class: "code" }, node.name),
      data.verdictsOf(node.name).map((verdict) => [" ", badge(verdict)]),
      h("div", { class: "faint" }, about.filter(Boolean).join(" · ")),
    );
  }
  function search() {
    const query = input.value.trim();
    found = query ? findNodes(query) : [];
    const rest = found.length - MOST_MATCHES;
    const note = !found.length ? "No node matches." : rest > 0 && `and ${formatCount(rest)} more`;
    replace(
      list,
      found.slice(0, MOST_MATCHES).map(makeOption),
      note && h("li", { class: "faint" }, note),
    );
    setOpen(Boolean(query));
    activate(0);
  }
  input.addEventListener("input", search);
  input.addEventListener("click", search);
  input.addEventListener("blur", () => setOpen(false));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
  input.addEventListener("keydown", (event) => {
    const delta = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && found[active]) choose(found[active]);
    else if (delta && list.hidden) search();
    else if (delta) activate(active + delta);
    else return;
    event.preventDefault();
  });
}
