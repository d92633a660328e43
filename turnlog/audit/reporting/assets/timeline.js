// Where each turn's time went, and the list of raw events.

const SPAN_KINDS = new Set(["model", "tool", "hook", "approval", "retry", "parked", "preparation"]);

function timeline(turns, reveal) {
  if (!turns.length) return h("p.empty", "No turn has started.");
  return paged(turns, (turn) => {
    const shares = Object.entries(turn.by_kind).map(([kind, seconds]) => h("span.share", swatch(kind), `${kind} ${duration(seconds)}`));
    const title = `Turn ${turn.turn} · ${words(turn.reason) || "open"} · ${duration(turn.duration_s)}`;
    const node = fold("turn", [h("span.label", title), h("span.shares", shares)], () => paged(turn.spans, (span) => spanRow(span, turn, reveal)));
    node.open = turns.length <= 5;
    return node;
  }, 100);
}

const swatch = (kind) => h(`span.swatch.${SPAN_KINDS.has(kind) ? kind : "hook"}`);

function spanRow(span, turn, reveal) {
  const bar = swatch(span.kind);
  const share = (seconds) => `${(100 * seconds) / (turn.duration_s || 1)}%`;
  Object.assign(bar.style, { left: share(span.start_s), width: share(span.duration_s) });
  const name = span.kind === "model" || span.kind === "tool" ? span.name : `${span.kind}: ${words(span.name)}`;
  return button([h("span.gist", name), h("span.track", bar), h("span.took", duration(span.duration_s))], () => reveal(span.seq), "span");
}

/** For the eye: blocks as their content, and no media. */
function bare(key, value) {
  if (key === "data" && typeof value === "string" && value.length > 200) return `(${count(value.length, "character")})`;
  return value instanceof Block ? value.content : value;
}

class EventList {
  constructor(records, reveal) {
    this.records = records;
    this.reveal = reveal;
    this.texts = [];
    this.list = h("div");
    this.found = h("span.quiet", { role: "status" });
    this.filter = h("input", { type: "search", placeholder: "Search every event", "aria-label": "Search every event", oninput: () => this.draw() });
    this.node = h("div", h("div.search", this.filter, this.found), this.list);
  }

  draw() {
    const wanted = JSON.stringify(this.filter.value.trim().toLowerCase()).slice(1, -1);
    const matches = ({ event }) => (this.texts[event.seq] ??= JSON.stringify(event, bare).toLowerCase()).includes(wanted);
    const records = wanted ? this.records.filter(matches) : this.records;
    fill(this.found, count(records.length, "event"));
    fill(this.list, paged(records, ({ event }) => this.row(event)));
  }

  row(event) {
    const { type, seq, at, decided, ...fields } = event;
    const gist = oneLine(JSON.stringify(fields, bare).slice(1, -1), 200);
    const summary = [h("span.number", seq), h("span.quiet", clock(at)), h("span.label", type), h("code.gist", gist)];
    return fold("event", summary, () => [
      excerpt(JSON.stringify(event, bare, 2), "pre.output", { lines: 60, chars: 8000 }),
      button("Show in the conversation", () => this.reveal(seq), "link.more"),
    ]);
  }
}
