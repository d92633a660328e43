// The comparison: each session's recorded run beside its new one, turn by turn.

const results = JSON.parse(document.getElementById("data").textContent);
const VERDICT_TONES = { same: "good", different: "bad", incomplete: "warn" };
const priced = (dollars) => (dollars == null ? "cost unknown" : money(dollars));

function comparedCall(call, differs) {
  const summary = [h("span.label", call.tool), h("code.gist", JSON.stringify(call.input)), badge(call.decision)];
  return fold(differs ? "act.differs" : "act", summary, () => [
    excerpt(json(call.input)),
    call.result != null && excerpt(call.result),
  ]);
}

function comparedSide(side, differing) {
  if (!side) return h("div.run.quiet", "Not run.");
  return h("div.run",
    paged([...side.calls.keys()], (place) => comparedCall(side.calls[place], place === differing)),
    side.ending !== "completed" && badge(words(side.ending), "warn"),
    side.answer && excerpt(side.answer, "div.prose"));
}

function comparedTurn(turn, difference) {
  const [recorded, now] = difference?.turn === turn.turn ? difference.places : [];
  return h("div.pair",
    h("div.said", h("h3", `Turn ${turn.turn}`), excerpt(turn.input, "div.prose")),
    comparedSide(turn.recorded, recorded),
    comparedSide(turn.now, now));
}

function comparedSession(result, open) {
  const { session, verdict, difference, problem } = result;
  const finding = difference ? `Turn ${difference.turn}: ${difference.summary}` : "";
  const summary = [h("span.label", session), badge(verdict, VERDICT_TONES[verdict]), h("span.gist.quiet", finding || problem)];
  const node = fold("compared", summary, () => [
    [finding, problem].map((text) => text && h("p.prose.finding", text)),
    h("div.pair", h("h3", `Recorded, ${priced(result.recorded_cost_usd)}`), h("h3", `Now, ${priced(result.cost_usd)}`)),
    paged(result.turns, (turn) => comparedTurn(turn, difference), 50),
  ]);
  node.open = open;
  return node;
}

const byVerdict = ["different", "incomplete", "same"].map((verdict) => [verdict, results.filter((one) => one.verdict === verdict)]);
const ordered = byVerdict.flatMap(([, found]) => found);
add(document.body, h("main.comparison",
  h("h1", `${count(results.length, "session")} compared`),
  h("p.tally", byVerdict.map(([verdict, found]) => found.length > 0 && badge(`${figure(found.length)} ${verdict}`, VERDICT_TONES[verdict]))),
  paged(ordered, (result) => comparedSession(result, result === ordered[0]))));
