// Whether what is shown can be trusted. The reader's clock only measures spans: it may be set wrongly.

// stopwatch reads two clocks, as one can be set back and the other stands still while the computer sleeps.
function stopwatch() {
  const [wall, steady] = [Date.now(), performance.now()];
  return () => Math.max(Date.now() - wall, performance.now() - steady);
}

// What is shown is this overview, whose plan is age() old. failure is why the last refresh brought no other.
const shown = { overview: null, age: null, failure: null };

function noteAnswer(overview, sinceAsked) {
  const ageThen = new Date(overview.now) - new Date(overview.time);
  // An answer that a cache repeats is no younger for that.
  if (overview.now !== shown.overview?.now) shown.age = () => ageThen + sinceAsked();
  Object.assign(shown, { overview, failure: null });
}

function whyStale({ overview, age, failure }) {
  if (!overview) return "";
  return failure?.message || overview.stale || (age() > 1000 * overview.staleAfterSeconds ? "No newer plan has arrived." : "");
}

function showStatus() {
  const { overview, age, failure } = shown;
  const stale = whyStale(shown);
  const notices = overview?.notices ?? (failure ? [failure.notice] : []);
  const calm = overview ? { label: "Healthy", tone: "good" } : { label: "Loading" };
  const { label, tone } = stale ? { label: "Stale", tone: "bad" } : (notices.find((notice) => notice.label) ?? calm);
  draw(byId("health"), pill(label, tone));
  draw(byId("updated"), overview && `Planned ${clock(overview.time)}`);
  draw(byId("problems"), fold(notices.map((notice) => keyed(notice.text, element("p", `notice ${notice.tone}`, notice.text))), 4, "more"));
  // An open dialog covers the page's banner, so it has its own.
  for (const banner of document.querySelectorAll(".stale")) {
    banner.hidden = !stale;
    draw(banner, stale && [element("b", "", `Stale: this is ${span(age())} old.`), ` ${stale}`]);
  }
  document.body.classList.toggle("is-stale", Boolean(stale));
  // A hidden page does not ask, so it cannot tell.
  document.title = tone === "bad" && !document.hidden ? `${label} · davit` : "davit";
  document.documentElement.style.setProperty("--header", `${byId("header").offsetHeight}px`);
}
