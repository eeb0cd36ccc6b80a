// Names reach the page only as text nodes. What is shown lives in the address, after "#".
const pageSize = 50;
const refreshMillis = 5000;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const e = document.createElement(tag);
  if (className) e.className = className;
  e.append(...children.flat().filter((child) => child || child === 0));
  return e;
}

const number = (n, digits = 0) => n.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const money = (n, estimated) => (estimated ? "≈ " : "") + number(n, n < 10 ? 3 : 2);
const words = (cause) => cause.replace(/([a-z])([A-Z])/g, (_, a, b) => `${a} ${b.toLowerCase()}`).replace(/^./, (c) => c.toUpperCase());
const pill = (text, tone = "") => element("span", `pill ${tone}`, text);
const quiet = (...text) => element("p", "quiet", ...text);
const clock = (time) => new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });

function age(time) {
  const seconds = Math.max(0, Math.round((Date.now() - new Date(time)) / 1000));
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (changes) => "#" + new URLSearchParams(Object.entries({ ...place(), ...changes }).filter(([, value]) => value));

function go(changes) {
  history.replaceState(null, "", address(changes));
  refresh();
}

function link(text, changes) {
  const a = element("a", "", text);
  a.href = address(changes);
  return a;
}

function meter(share, label = `${Math.round(100 * share)}%`) {
  const fill = element("div", "fill");
  fill.style.width = `${Math.min(100, 100 * share)}%`;
  return element("div", "meter", element("div", "track", fill), element("span", "", label));
}

function table(columns, rows) {
  const head = element("tr", "", columns.map(([title, kind]) => element("th", kind, title)));
  const body = rows.map((row) => element("tr", "", columns.map(([, kind, cell]) => element("td", kind, cell(row)))));
  return element("table", "", element("thead", "", head), element("tbody", "", body));
}

const fates = {
  unplaced: ["Unplaced", "bad"], postponed: ["Postponed", "warn"], triggers: ["Node ordered", "busy"],
  awaits: ["Node on its way", "busy"], ignored: ["Ignored", ""], fits: ["Has room", "good"],
};
const states = { ready: "good", notStarted: "busy", unready: "bad", draining: "warn", deleted: "warn" };
const opened = new Set(); // pods whose further reasons stay unfolded across refreshes

function podReasons(pod) {
  const lines = pod.reasons.map((r) => element("div", "", r.group && element("b", "", `${r.group}: `), r.text, r.advice && element("span", "quiet", ` → ${r.advice}`)));
  if (lines.length === 0) return pod.node ? `on node ${pod.node}` : pod.group && `in group ${pod.group}`;
  if (lines.length <= 3) return lines;
  const more = element("details", "", element("summary", "", `${lines.length - 2} more groups`), lines.slice(2));
  more.open = opened.has(pod.name);
  more.ontoggle = () => (more.open ? opened.add(pod.name) : opened.delete(pod.name));
  return [...lines.slice(0, 2), more];
}

const usageColumns = (rows) => [
  ["CPU", "", (row) => meter(row.requested.cpu)],
  ["Memory", "", (row) => meter(row.requested.memory)],
  ...(rows.some((row) => row.requested.gpu !== null) ? [["GPU", "", (row) => row.requested.gpu !== null && meter(row.requested.gpu)]] : []),
];

const lists = {
  groups: { title: "Groups", none: "The provider lists no group.", columns: (rows) => [
    ["Group", "name", (g) => link(g.name, { explain: `group/${g.name}` })],
    ["Ready", "number", (g) => `${number(g.ready)} of ${number(g.target)}`],
    ["Limits", "number", (g) => `${number(g.min)}–${number(g.max)}`],
    ["Node price", "number", (g) => money(g.hourlyPrice, g.estimated)],
    ["Hourly cost", "number", (g) => money(g.hourlyCost, g.estimated)],
    ...usageColumns(rows),
    ["Status", "name", (g) => (g.cause ? [pill(words(g.cause), "warn"), quiet(g.reason)] : pill("Can grow", "good"))],
  ] },
  pods: { title: "Waiting pods", none: "No pod is waiting.", columns: () => [
    ["Pod", "name", (p) => p.name],
    ["Age", "number", (p) => p.created && !p.virtual && age(p.created)],
    ["Status", "", (p) => pill(...fates[p.fate])],
    ["Why", "", podReasons],
  ] },
  nodes: { title: "Nodes", none: "The cluster has no node.", columns: (rows) => [
    ["Node", "name", (n) => [link(n.name, { explain: `node/${n.name}` }), quiet(n.group)]],
    ["State", "", (n) => pill(words(n.state), states[n.state])],
    ["Pods", "number", (n) => n.pods],
    ...usageColumns(rows),
    ["Why it stays or goes", "words", (n) => [n.unneeded && pill("Not needed", "busy"), ` ${n.reason}`, n.due && quiet(`Not before ${clock(n.due)}`)]],
  ] },
  decisions: { title: "Decisions", none: "Nothing has been done since this replica started.", columns: () => [
    ["When", "time", (d) => clock(d.time)],
    ["Action", "words", (d) => d.what],
    ["Result", "", (d) => (d.error ? pill("Failed", "bad") : d.dryRun ? pill("Dry run") : d.kind === "drain" ? pill("Begun", "busy") : pill("Done", "good"))],
    ["Why", "words", (d) => [d.reason, d.error && element("p", "bad", d.error)]],
  ] },
};

function showFigures(o) {
  const card = (title, ...body) => element("div", "card", quiet(title), ...body);
  const figure = (text, tone = "") => element("p", `figure ${tone}`, text);
  const shares = Object.entries({ CPU: o.requested.cpu, Memory: o.requested.memory, GPU: o.requested.gpu }).filter(([, share]) => share !== null);
  byId("figures").replaceChildren(
    card("Hourly cost", figure(money(o.hourlyCost, o.estimated)), quiet(`${number(o.hourlyCost * 730)} a month`, o.estimated && ", partly estimated")),
    card("Nodes", figure(number(o.nodes)), quiet(`${number(o.ready)} ready, ${number(o.upcoming)} on their way`),
      o.consolidation && quiet(`Replacing ${o.consolidation.nodes.length} to save ${money(o.consolidation.hourlySaving)} an hour`)),
    card("Waiting pods", figure(number(o.waiting.total), o.waiting.unplaced ? "bad" : ""), quiet(`${number(o.waiting.unplaced)} that no group can take`)),
    card("Requested", element("div", "meters", shares.flatMap(([name, share]) => [element("span", "", name), meter(share)]))),
  );
}

function showCharts(o) {
  const tallest = Math.max(1, ...o.byFullness);
  byId("fullness").replaceChildren(...o.byFullness.map((nodes, tenth) => {
    const fill = element("div", "fill");
    fill.style.height = `${(112 * nodes) / tallest}px`;
    return element("div", "column", number(nodes), fill, quiet(tenth < 9 ? `<${10 * tenth + 10}%` : "≥90%"));
  }));
  const causes = o.kept.flatMap(({ cause, nodes }) => [
    link(words(cause), { list: "nodes", q: `cause:${cause}`, offset: 0 }), meter(nodes / o.kept[0].nodes, number(nodes)),
  ]);
  byId("kept").replaceChildren(element("div", "meters", causes));
}

function showList(name, page) {
  const { q = "", sort = "name" } = place();
  byId("tabs").replaceChildren(...Object.entries(lists).map(([key, { title }]) => {
    const tab = link(title, { list: key, q: "", offset: 0 });
    if (key === name) tab.setAttribute("aria-current", "page");
    return tab;
  }));
  if (document.activeElement !== byId("search")) byId("search").value = q;
  Object.assign(byId("sort"), { hidden: name !== "nodes", value: sort });
  const { items, total, offset } = page;
  const none = element("p", "empty", q ? "Nothing matches." : lists[name].none);
  byId("rows").replaceChildren(items.length ? table(lists[name].columns(items), items) : none);
  byId("range").textContent = items.length ? `${number(offset + 1)}–${number(offset + items.length)} of ${number(total)}` : "";
  Object.assign(byId("previous"), { disabled: offset === 0, onclick: () => go({ offset: Math.max(0, offset - pageSize) }) });
  Object.assign(byId("next"), { disabled: offset + items.length >= total, onclick: () => go({ offset: offset + pageSize }) });
}

function showExplanation(e) {
  if (!e) return byId("detail").close();
  const answer = (a) => (a.yes ? pill("Yes", "good") : [pill("No"), quiet(a.reason)]);
  const daemonColumns = [
    ["Name", "name", (d) => d.name], ["Requests", "", (d) => d.requests],
    ["Should run", "", (d) => answer(d.shouldRun)], ["Keeps running", "", (d) => answer(d.shouldKeepRunning)],
  ];
  byId("summary").textContent = e.summary;
  byId("explanation").replaceChildren(element("div", "",
    e.facts && element("dl", "", e.facts.flatMap((f) => [element("dt", "", f.label), element("dd", "", f.value)])),
    e.daemonSets?.length ? [element("h3", "", "DaemonSets"), table(daemonColumns, e.daemonSets)] : "",
    e.advice && [element("h3", "", "What you could change"), element("ul", "", e.advice.map((advice) => element("li", "", advice)))],
  ));
  if (!byId("detail").open) byId("detail").showModal();
}

function showStatus(label, tone, problems) {
  byId("health").replaceChildren(pill(label, tone));
  byId("problems").replaceChildren(...problems.map((text) => element("p", "problem", text)));
}

async function get(name, parameters = {}) {
  const response = await fetch(`api/${name}?${new URLSearchParams(parameters)}`);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

let latest = 0; // an answer that a later request has overtaken is dropped

async function refresh() {
  const turn = ++latest;
  const { list, q = "", offset = 0, sort = "name", explain } = place();
  const name = Object.hasOwn(lists, list) ? list : "groups";
  try {
    const [overview, page, explanation] = await Promise.all([
      get("overview"),
      get(name, { q, offset, sort, limit: pageSize }),
      explain && get("explain", { subject: explain }).catch((error) => ({ summary: error.message })),
    ]);
    if (turn !== latest) return;
    if (page.items.length === 0 && page.offset > 0) return go({ offset: 0 });
    showStatus(...(overview.healthy ? ["Healthy", "good"] : ["Unhealthy", "bad"]), overview.problems);
    byId("updated").textContent = `Planned ${clock(overview.time)}`;
    byId("main").hidden = false;
    showFigures(overview);
    showCharts(overview);
    showList(name, page);
    showExplanation(explanation);
  } catch (error) {
    if (turn === latest) showStatus("No answer", "warn", [error.message]);
  }
}

// A refresh would take away text that is being selected, and the place of someone using the keyboard.
const inUse = () => !getSelection().isCollapsed || document.activeElement.matches("a:focus-visible, summary:focus-visible");

byId("search").oninput = (event) => go({ q: event.target.value, offset: 0 });
byId("sort").onchange = (event) => go({ sort: event.target.value, offset: 0 });
byId("close").onclick = () => byId("detail").close();
byId("detail").onclose = () => place().explain && go({ explain: "" });
addEventListener("hashchange", refresh);
setInterval(() => document.hidden || inUse() || refresh(), refreshMillis);
refresh();
