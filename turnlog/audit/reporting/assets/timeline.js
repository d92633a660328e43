// Where each turn's time went, and the list of raw events.

const EVENTS_AT_ONCE = 200;
const SPAN_KINDS = new Set(["model", "tool", "hook", "approval", "result", "retry", "parked", "preparation"]);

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
    this.filter = h("input", { type: "search", placeholder: "Search every event", "aria-label": "Search every event", oninput: () => this.update() });
    this.earlier = button("Show earlier", () => this.showFrom(Math.max(0, this.from - EVENTS_AT_ONCE)), "link.more");
    this.later = button("", () => this.extend(), "link.more");
    this.node = h("div", h("div.search", this.filter, this.found), this.earlier, this.list, this.later);
  }

  get left() {
    return this.matches.length - this.to;
  }

  /** Takes in a new search or new events. Rows that are there stay as they are. */
  update() {
    const wanted = JSON.stringify(this.filter.value.trim().toLowerCase()).slice(1, -1);
    if (wanted !== this.wanted) {
      Object.assign(this, { wanted, matches: [], searched: 0, from: 0, to: 0 });
      fill(this.list);
    }
    const following = !this.left;
    for (const { event } of this.records.slice(this.searched)) {
      if (!wanted || (this.texts[event.seq] ??= JSON.stringify(event, bare).toLowerCase()).includes(wanted)) this.matches.push(event);
    }
    this.searched = this.records.length;
    this.extend(following ? EVENTS_AT_ONCE : 0);
  }

  extend(size = EVENTS_AT_ONCE) {
    const events = this.matches.slice(this.to, this.to + size);
    add(this.list, events.map((event) => this.row(event)));
    this.to += events.length;
    fill(this.found, count(this.matches.length, "event"));
    fill(this.later, `Show more: ${figure(this.left)} left`);
    [this.earlier.hidden, this.later.hidden] = [!this.from, !this.left];
  }

  showFrom(from) {
    this.list.prepend(...this.matches.slice(from, this.from).map((event) => this.row(event)));
    this.from = from;
    this.extend(0);
  }

  showLatest() {
    if (this.left > EVENTS_AT_ONCE) {
      this.from = this.to = this.matches.length - EVENTS_AT_ONCE;
      fill(this.list);
    }
    this.extend();
  }

  row(event) {
    const { type, seq, at, decided, ...fields } = event;
    const gist = oneLine(JSON.stringify(fields, bare).slice(1, -1), 200);
    const summary = [h("span.number", seq), h("span.quiet", { title: moment(at) }, clock(at)), h("span.label", type), h("code.gist", gist)];
    return fold("event", summary, () => [
      excerpt(JSON.stringify(event, bare, 2), "pre.output", { lines: 60, chars: 8000 }),
      button("Show in the conversation", () => this.reveal(seq), "link.more"),
    ]);
  }
}
