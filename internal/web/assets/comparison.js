// A dry run's comparison with the autoscaler that does the work.
function showComparison(c) {
  byId("comparison").hidden = !c;
  if (!c) return;
  const extra = (cost) => (cost === 0 ? "the same" : `${money(Math.abs(cost), c.estimated)} ${cost > 0 ? "more" : "less"}`);
  const differences = (rows) => table([
    ["Difference", "words", (d) => [d.text.replace(/^the/, "The"), d.why && quiet(d.why)]],
    ["When", "time", (d) => [clock(d.time), d.ended && quiet("No longer holds")]],
    ["The other pays, an hour", "number", (d) => extra(d.extraHourlyCost)],
  ], rows, (d) => d.time + d.text);
  draw(byId("differences"),
    quiet(c.others.length ? `Beside ${c.others.join(" and ")}.` : "No other autoscaler shows itself now.", ` Watching since ${clock(c.since)}`),
    element("p", "", `Agreed purchases: ${number(c.agreedPurchases)}. Agreed drains: ${number(c.agreedDrains)}. `,
      `Differences: ${number(Object.values(c.counts).reduce((sum, n) => sum + n, 0))}. `,
      element("b", "", `Each hour, the other's choices now cost ${extra(c.extraHourlyCost)}.`), ` So far they have cost ${extra(c.extraCost)}.`),
    c.differences.length > 0 && fold(c.differences, 5, "earlier", differences),
  );
}
