// The dialog that explains one node or group.
function showExplanation(subject, e) {
  if (!subject) return;
  const answer = (a) => (a.yes ? pill("Yes", "good") : [pill("No"), quiet(a.reason)]);
  const daemonColumns = [
    ["Name", "name", (d) => d.name], ["Requests", "remark", (d) => d.requests],
    ["Should run", "remark", (d) => answer(d.shouldRun)], ["Keeps running", "remark", (d) => answer(d.shouldKeepRunning)],
  ];
  draw(byId("subject"), subject);
  draw(byId("summary"), e.summary);
  draw(byId("explanation"),
    e.facts && element("dl", "", e.facts.map((f) => [keyed(`dt ${f.label}`, element("dt", "", f.label)), keyed(`dd ${f.label}`, element("dd", "", f.value))])),
    e.daemonSets?.length > 0 && [element("h3", "", "DaemonSets"), table(daemonColumns, e.daemonSets)],
    e.advice?.length > 0 && [element("h3", "", "What you could change"), element("ul", "", e.advice.map((advice) => element("li", "", advice)))],
  );
}

// Only the address opens it. An answer that did so could undo an Esc, of which the page hears a frame late.
function showDialog({ explain }) {
  const dialog = byId("detail");
  if (!explain) return dialog.close();
  if (dialog.open) return;
  dialog.showModal();
  dialog.scrollTop = 0;
}
