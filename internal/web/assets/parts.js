// The small parts that every view is made of.
const number = (n, digits = 0) => n.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const money = (n, estimated) => (estimated ? "≈ " : "") + number(n, n < 10 ? 3 : 2);
const words = (cause) => cause.replace(/([a-z])([A-Z])/g, (_, a, b) => `${a} ${b.toLowerCase()}`).replace(/^./, (c) => c.toUpperCase());
const pill = (text, tone = "") => element("span", `pill ${tone}`, text);
const quiet = (...text) => element("p", "quiet", ...text);
const dates = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short" });
const clock = (time) => dates.format(new Date(time));

function span(millis) {
  const seconds = Math.max(0, Math.round(millis / 1000));
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)}\u00a0${unit}`;
}

function meter(share, label = `${Math.round(100 * share)}%`) {
  const fill = element("div", "fill");
  fill.style.width = `${Math.min(100, 100 * share)}%`;
  return element("div", "meter", element("div", "track", fill), element("span", "", label));
}

// fold shows the first few items, and the rest on request.
const fold = (items, few, what, show = (some) => some) =>
  [show(items.slice(0, few)), items.length > few && element("details", "", element("summary", "", `${number(items.length - few)} ${what}`), show(items.slice(few)))];

// table takes columns as [title, class, cell]. On a narrow screen each cell shows its own title.
function table(columns, rows, key = (row) => row.name) {
  const head = element("tr", "", columns.map(([title, kind]) => keyed(title, element("th", kind, title))));
  const body = rows.map((row) => keyed(key(row), element("tr", "", columns.map(([title, kind, cell]) => keyed(title, element("td", kind, cell(row)))))));
  return element("table", "", element("thead", "", head), element("tbody", "", body));
}
