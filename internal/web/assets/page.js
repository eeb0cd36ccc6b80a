// Asks for what the address names, again and again, and shows it.
const pageSize = 50;
const refreshMillis = 5000;
const patienceMillis = 6000;

class Failure extends Error {
  constructor(message, { status, label = "No answer", tone = "bad" } = {}) {
    super(message);
    Object.assign(this, { status, notice: { label, tone, text: message } });
  }
}

async function get(name, parameters, signal) {
  let response, body;
  try {
    response = await fetch(`api/${name}?${new URLSearchParams(parameters)}`, { signal });
    const plain = response.headers.get("Content-Type")?.startsWith("text/plain");
    body = plain && !response.ok ? { error: `The answer has status ${response.status}: ${(await response.text()).slice(0, 100)}` } : await response.json();
  } catch {
    if (signal.aborted) throw new Failure(`davit has not answered within ${span(patienceMillis)}.`);
    throw new Failure(response ? `The answer, with status ${response.status}, could not be read.` : "davit cannot be reached.");
  }
  if (!response.ok) throw new Failure(body?.error ?? `The answer has status ${response.status}.`, { status: response.status, ...body?.notice });
  return body;
}

// That there is no such node is an answer too.
function explainRefusal(failure) {
  if (failure.status !== 400 && failure.status !== 404) throw failure;
  return { summary: failure.message.replace(/^./, (c) => c.toUpperCase()) };
}

const listOf = ({ list, q, sort, offset }) => JSON.stringify([list, q, sort, offset]);
let drawn = {}; // the place whose rows and explanation are on the screen
let asking, timer;

async function refresh() {
  asking?.abort();
  clearTimeout(timer);
  const mine = (asking = new AbortController());
  const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(patienceMillis)]);
  const [here, sinceAsked] = [place(), stopwatch()];
  try {
    const [overview, page, explanation] = await Promise.all([
      get("overview", {}, signal),
      get(here.list, { q: here.q, offset: here.offset, sort: here.sort, limit: pageSize }, signal),
      here.explain && get("explain", { subject: here.explain }, signal).catch(explainRefusal),
    ]);
    if (mine !== asking) return;
    if (page.items.length === 0 && here.offset > 0) return go({ offset: pageSize * Math.max(0, Math.ceil(page.total / pageSize) - 1) }, "replaceState");
    show(here, () => {
      byId("main").hidden = false;
      showFigures(overview);
      showComparison(overview.comparison);
      showCharts(overview);
      showRows(here, page, new Date(overview.now));
      showExplanation(here.explain, explanation);
      noteAnswer(overview, sinceAsked);
    });
  } catch (error) {
    if (mine !== asking) return;
    shown.failure = error instanceof Failure ? error : new Failure(`The answer could not be shown: ${error.message}`);
    show(here, () => {
      if (listOf(here) !== listOf(drawn)) showRows(here);
      if (here.explain !== drawn.explain) showExplanation(here.explain, { summary: `This could not be loaded. ${shown.failure.message}` });
    });
  }
  mine.abort(); // whatever is still open after a failure
  timer = setTimeout(() => document.hidden || refresh(), refreshMillis);
}

// show keeps the reader's place in the same list, and starts another at its top.
function show(here, change) {
  keepingPlace(() => {
    change();
    showStatus();
  });
  const moved = drawn.list && listOf(here) !== listOf(drawn);
  if (moved && (belowHeader(byId("list")) < 0 || topOf(byId("rows")) > innerHeight - 160)) byId("list").scrollIntoView();
  drawn = here;
}

// follow shows at once all of the address that needs no answer.
function follow() {
  const here = place();
  if (location.hash) history.replaceState(null, "", address({}));
  showControls(here);
  if (here.explain !== drawn.explain) {
    drawn = { ...drawn, explain: null };
    showExplanation(here.explain, { summary: "Loading…" });
  }
  showDialog(here);
  refresh();
}

function go(changes, step = "pushState") {
  history[step](null, "", address(changes));
  follow();
}

// A search is one step of the history, however many letters it has.
byId("search").oninput = (event) => go({ q: event.target.value, offset: 0 }, place().q && event.target.value ? "replaceState" : "pushState");
byId("sort").onchange = (event) => go({ sort: event.target.value, offset: 0 });
byId("close").onclick = () => byId("detail").close();
byId("detail").onclose = () => {
  if (byId("detail").open) return;
  if (place().explain) go({ explain: "" }, "replaceState");
  // The link that opened it has gone, or there never was one.
  if (!byId("main").contains(document.activeElement)) byId("rows").focus({ preventScroll: true });
};
addEventListener("hashchange", follow);
document.addEventListener("visibilitychange", () => {
  keepingPlace(showStatus);
  if (!document.hidden) refresh();
});
setInterval(() => keepingPlace(showStatus), 1000);
showStatus();
follow();
