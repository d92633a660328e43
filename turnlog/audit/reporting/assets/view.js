// One session: its heading, its figures and its three tabs. Give it records with `take`, and then call `refresh`.

const STATUS_TONES = { running: "busy", parked: "warn", idle: "plain" };

class Block {}

class SessionView {
  /** `source` has profile(), and either a verdict or verify(). Both may return a promise. */
  constructor(id, source) {
    Object.assign(this, { id, source, records: [], contents: [], blocks: [], boundaries: [], status: "idle", spent: {} });
    this.questions = new Map();
    this.pending = [];
    this.tally = { turn_started: 0, tool_finished: 0, denied: 0, response_discarded: 0 };
    const reveal = (seq) => this.reveal(seq);
    this.inspector = new Inspector();
    this.conversation = new Conversation((request) => this.inspector.open(request));
    this.events = new EventList(this.records, reveal);
    this.context = new Chart("Context", (tokens) => `${brief(tokens)} tokens`, reveal);
    this.cost = new Chart("Cost", (dollars) => (this.spent.unpriced && !dollars ? "unknown" : money(dollars)), reveal);
    this.heading = h("header.heading");
    this.verdict = h("section.verdict", { "aria-live": "polite" });
    this.facts = h("dl.figures");
    this.panels = { Conversation: this.conversation.node, Timeline: h("div.timeline"), Events: this.events.node };
    const side = h("aside.side", { "aria-label": "Figures" }, this.verdict, this.context.node, this.cost.node, this.facts);
    this.column = h("div.column", this.tabBar(), Object.values(this.panels));
    this.node = h("main.session", this.heading, this.column, side, this.inspector.node);
    this.select("Conversation");
    this.showVerdict(source.verdict);
  }

  tabBar() {
    const names = Object.keys(this.panels);
    const onkeydown = ({ key }) => {
      const move = { ArrowLeft: names.length - 1, ArrowRight: 1 }[key];
      if (move) this.select(names[(names.indexOf(this.tab) + move) % names.length]).focus();
    };
    this.tabs = names.map((name) => h("button", { type: "button", role: "tab", onclick: () => this.select(name) }, name));
    for (const name of names) Object.assign(this.panels[name], { role: "tabpanel", ariaLabel: name });
    return h("div.tabs", { role: "tablist", onkeydown }, this.tabs);
  }

  select(name) {
    this.tab = name;
    for (const tab of this.tabs) {
      const chosen = tab.textContent === name;
      Object.assign(tab, { ariaSelected: chosen, tabIndex: chosen ? 0 : -1 });
      this.panels[tab.textContent].hidden = !chosen;
    }
    if (name === "Events") this.events.draw();
    if (name === "Timeline") this.drawTimeline();
    return this.tabs.find((tab) => tab.textContent === name);
  }

  async drawTimeline() {
    try {
      fill(this.panels.Timeline, timeline(await this.source.profile(), (seq) => this.reveal(seq)));
    } catch (error) {
      fill(this.panels.Timeline, h("p.note.bad", error.message));
    }
  }

  reveal(seq) {
    this.select("Conversation");
    this.conversation.reveal(seq);
  }

  /** Content is put in place and never looked into, so nothing in it can pass for a reference. */
  resolved(value) {
    if (value === null || typeof value !== "object") return value;
    if ("c" in value) return this.contents[value.c];
    if ("b" in value) return this.blocks[value.b];
    for (const key in value) value[key] = this.resolved(value[key]);
    return value;
  }

  take(record) {
    for (const content of record.contents ?? []) this.contents.push(content);
    for (const block of record.blocks ?? []) this.blocks.push(Object.assign(new Block(), this.resolved(block), { index: this.blocks.length }));
    const event = this.resolved(record.event);
    for (const row of Object.values(record.rows ?? {})) this.resolved(row);
    this.records.push(record);
    if (event.type === "configured") this.config = event.config;
    if (event.type === "approval_requested") this.questions.set(event.id, event);
    if (event.type === "input_received") this.title ||= oneLine(event.blocks?.find(({ kind }) => kind === "text")?.content?.text, 200);
    if (event.type in this.tally) this.tally[event.type]++;
    if (event.type === "tool_finished" && event.outcome === "denied") this.tally.denied++;
    if (record.saw) {
      const saw = { ...record.saw, add: record.saw.add.map((index) => this.blocks[index]) };
      this.inspector.requests.push({ event, saw, config: this.config });
    }
    if (record.spent) this.cost.points.push([event.seq, (record.spent.nanodollars ?? 0) / 1e9]);
    this.spent = record.spent ?? this.spent;
    if (record.context) this.context.points.push([event.seq, record.context[0]]);
    this.window = record.context?.[1] ?? this.window;
    if (record.boundary) this.boundaries.push(event.seq);
    this.status = record.status ?? this.status;
    this.pending = record.pending?.map((id) => this.questions.get(id)) ?? this.pending;
    try {
      this.conversation.take(record);
    } catch (error) {
      this.conversation.note("bad", `Event ${event.seq} cannot be shown here (${error.message}). It is under Events.`);
    }
  }

  refresh() {
    const { tally, spent, records } = this;
    const [first, last] = [records[0]?.event, records.at(-1)?.event];
    const parent = this.id.includes("~") && this.id.slice(0, this.id.lastIndexOf("~"));
    document.title = plain(`${this.id} · turnlog`);
    fill(this.heading,
      h("p.crumbs", parent ? ["Subagent of ", sessionLink(parent)] : "Session", h("code", this.id), badge(this.status, STATUS_TONES[this.status])),
      h("h1", this.title || "No input yet"));
    const peak = this.context.points.reduce((most, [, tokens]) => Math.max(most, tokens), 0);
    this.context.draw(this.boundaries, last?.seq ?? 1, this.window && `peak ${brief(peak)} of ${brief(this.window)}`);
    this.cost.draw(this.boundaries, last?.seq ?? 1, cost([spent]).endsWith("+") ? "at least; subagents included" : "subagents included");
    const written = sum([spent], "cache_write_5m_tokens") + sum([spent], "cache_write_1h_tokens");
    const facts = {
      Model: this.config?.settings.model,
      Started: first && dated(first.at),
      Lasted: first && duration(last.at - first.at),
      Turns: figure(tally.turn_started),
      Requests: figure(this.inspector.requests.length) + (tally.response_discarded ? `, ${figure(tally.response_discarded)} discarded` : ""),
      Calls: figure(tally.tool_finished) + (tally.denied ? `, ${figure(tally.denied)} denied` : ""),
      "Tokens in": `${brief((spent.input_tokens ?? 0) + written)} new, ${brief(spent.cache_read_tokens)} cached`,
      "Tokens out": brief(spent.output_tokens),
      Events: figure(records.length),
    };
    fill(this.facts, Object.entries(facts).map(([name, value]) => [h("dt", name), h("dd", value)]));
  }

  async verify() {
    fill(this.verdict, h("h3", "Verifying…"));
    try {
      this.showVerdict(await this.source.verify());
    } catch (error) {
      this.showVerdict(null, error.message);
    }
  }

  showVerdict(verdict, trouble = "") {
    const again = this.source.verify && button(verdict ? "Verify again" : "Verify now", () => this.verify());
    this.verdict.className = `verdict ${!verdict ? "" : verdict.problem ? "bad" : "good"}`;
    if (!verdict) return fill(this.verdict, h("h3", "Not verified"), trouble && h("p", trouble), again);
    if (verdict.problem) return fill(this.verdict, h("h3", "✕ Verification failed"), h("p", `Event ${verdict.bad_event}: ${verdict.problem}`),
      verdict.bad_session && h("p", "Open ", sessionLink(verdict.bad_session)), again);
    fill(this.verdict,
      h("h3", "✓ Verified"),
      h("p", `${count(verdict.seq, "event")} in an unbroken chain. ${count(verdict.requests, "request")} rebuilt to the byte.`,
        verdict.subagents > 0 && ` ${count(verdict.subagents, "subagent")} verified too.`,
        verdict.unprovable.length > 0 && ` ${figure(verdict.unprovable.length)} made unprovable by a redaction.`),
      h("code.hash", { title: "The hash of the last event" }, verdict.hash), again);
  }
}
