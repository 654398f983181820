// Tabs, keys and the theme. A view is built when it is first shown.

const views = [
  { id: "summary", title: "Summary", build: summaryView },
  { id: "diagram", title: "Diagram", build: diagramView, mark: markInDiagram, fills: true },
  { id: "memory", title: "Memory", build: memoryView },
  { id: "saved", title: "Saved", build: savedView },
  { id: "frontier", title: "Frontier", build: frontierView },
  { id: "passes", title: "Passes", build: passesView, mark: markInPasses, fills: true },
];
let currentView;

function markSelection() {
  currentView.mark?.(selection.name);
}

function showView(view) {
  currentView = view;
  for (const other of views) {
    other.panel.hidden = other !== view;
    other.tab.setAttribute("aria-selected", other === view);
    other.tab.tabIndex = other === view ? 0 : -1;
  }
  if (!view.panel.firstChild) replace(view.panel, view.build());
  queueMicrotask(markSelection);
}

function goToView(view) {
  showView(view);
  view.tab.focus();
  updateAddress();
}

// #VIEW, or #VIEW/NODE while a node's panel is open.
function updateAddress() {
  const node = selection.linked ? `/${encodeURIComponent(selection.linked)}` : "";
  history.replaceState(null, "", `#${currentView.id}${node}`);
  byId("node-link")?.setAttribute("href", location.hash);
}

function followAddress() {
  const [id, node] = location.hash.slice(1).split("/");
  showView(views.find((view) => view.id === id) ?? views[0]);
  const name = node && [...data.latest.keys()].find((own) => encodeURIComponent(own) === node);
  if (name) selectNode(name, { quietly: true });
}

function setUpViews() {
  for (const view of views) {
    const roles = { role: "tab", id: `tab-${view.id}`, "aria-controls": `view-${view.id}` };
    view.tab = button(view.title, () => goToView(view), roles);
    view.panel = h("div", {
      id: `view-${view.id}`,
      class: view.fills ? "view fills" : "view",
      role: "tabpanel",
      "aria-labelledby": roles.id,
    });
    byId("tabs").append(view.tab);
    byId("views").append(view.panel);
  }
  onArrows(byId("tabs"), 1, (delta) =>
    goToView(views[clamp(views.indexOf(currentView) + delta, 0, views.length - 1)]),
  );
  addEventListener("hashchange", followAddress);
  followAddress();
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  function apply(dark) {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    byId("theme").textContent = dark ? "Light" : "Dark";
  }
  system.addEventListener("change", () => apply(system.matches));
  byId("theme").onclick = () => apply(document.documentElement.dataset.theme !== "dark");
  apply(system.matches);
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && byId("matches").hidden) closeDetails();
  const typing = document.activeElement.matches("#search, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const view = views[Number(event.key) - 1];
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  } else if (view) {
    goToView(view);
  }
});

byId("heading").textContent = data.report.input.replace(/^.*\//, "");
setUpTheme();
setUpViews();
setUpSearch();
