// One session: its heading, its figures and its tabs. Give it records with `take`, and then call `refresh`.

const STATUS_TONES = { running: "busy", parked: "warn", idle: "plain" };
const NEAR_END_PX = 80;

class Block {}

class SessionView {
  /** `source` has labels and profile(), and perhaps a verdict or verify(). Both functions may return a promise. */
  constructor(id, source) {
    Object.assign(this, { id, source, records: [], contents: [], blocks: [], boundaries: [], status: "idle", spent: {}, tally: {}, pending: 0 });
    const reveal = (seq) => this.reveal(seq);
    this.inspector = new Inspector();
    this.conversation = new Conversation((request) => this.inspector.open(request));
    this.events = new EventList(this.records, reveal);
    this.context = new Chart("Context", (tokens) => `${brief(tokens)} tokens`, reveal);
    this.cost = new Chart("Cost", (dollars) => (this.spent.unpriced && !dollars ? "unknown" : money(dollars)), reveal);
    this.heading = h("header.heading");
    this.verdict = new VerdictCard(source.verify, () => this.refresh());
    this.facts = h("dl.figures");
    this.side = h("aside.side", { "aria-label": "Details" }, this.verdict.node, this.context.node, this.cost.node, this.facts);
    this.panels = { Conversation: this.conversation.node, Timeline: h("div.timeline"), Events: this.events.node };
    this.jump = button("↓ Latest", () => this.toLatest(), "plain.jump");
    this.foot = h("div.foot", this.jump);
    this.node = h("main.session", this.heading, this.tabBar(), h("div.column", Object.values(this.panels), this.foot), this.side, this.inspector.node);
    this.places = {}; // by tab: where the reader was
    this.show("Conversation");
    this.verdict.show(source.verdict);
  }

  /** "Details" is a tab only where there is no room for it at the side. */
  tabBar() {
    const onkeydown = ({ key }) => {
      const names = this.tabs.filter((tab) => tab.offsetWidth).map((tab) => tab.textContent);
      const move = { ArrowLeft: names.length - 1, ArrowRight: 1 }[key];
      if (move) this.select(names[(names.indexOf(this.tab) + move) % names.length]).focus({ preventScroll: true });
    };
    this.tabs = [...Object.keys(this.panels), "Details"].map((name) => h("button", { type: "button", role: "tab", onclick: () => this.select(name) }, name));
    for (const [name, panel] of Object.entries(this.panels)) Object.assign(panel, { role: "tabpanel", ariaLabel: name });
    return h("div.tabs", { role: "tablist", onkeydown }, this.tabs);
  }

  show(name) {
    this.node.dataset.tab = this.tab = name;
    for (const tab of this.tabs) Object.assign(tab, { ariaSelected: tab.textContent === name, tabIndex: tab.textContent === name ? 0 : -1 });
    for (const [other, panel] of Object.entries(this.panels)) panel.hidden = other !== name;
    if (name === "Events") this.events.update();
    if (name === "Timeline") return this.drawTimeline();
  }

  select(name) {
    this.restore({ ...this.place(), tab: name });
    return this.tabs.find((tab) => tab.textContent === name);
  }

  get atEnd() {
    return document.documentElement.scrollHeight - scrollY - innerHeight < NEAR_END_PX;
  }

  /** Where the reader is, as JSON that `restore` takes. */
  place() {
    const anchor = this.tab === "Conversation" && scrollY > 0 && this.conversation.anchor();
    this.places[this.tab] = { ...anchor, y: scrollY, atEnd: this.tab === "Conversation" && this.atEnd };
    return { tab: this.tab, places: this.places, search: this.events.filter.value };
  }

  async restore({ tab, places, search = "" }) {
    this.places = places;
    this.events.filter.value = search;
    const drawing = this.show(tab);
    if (drawing) await drawing;
    if (this.tab !== tab || !this.node.isConnected) return;
    const place = places[tab] ?? { y: 0 };
    if (place.atEnd && this.source.live) this.toEnd();
    else if (!this.conversation.scrollTo(place)) scrollTo(0, place.y);
    this.offerJump();
  }

  toEnd() {
    scrollTo(0, document.documentElement.scrollHeight);
  }

  toLatest() {
    if (this.tab === "Events") this.events.showLatest();
    this.toEnd();
    requestAnimationFrame(() => this.toEnd()); // what has come into view may be taller than was guessed
  }

  offerJump() {
    this.jump.hidden = this.atEnd && !(this.tab === "Events" && this.events.left);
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
    for (const block of record.blocks ?? []) {
      const index = this.blocks.length;
      this.blocks.push(Object.assign(new Block(), this.resolved(block), { index, markdown: record.markdown?.[index] }));
    }
    const event = this.resolved(record.event);
    for (const row of Object.values(record.rows ?? {})) this.resolved(row);
    this.records.push(record);
    if (event.type === "configured") this.config = event.config;
    if (event.type === "session_forked") this.inherited = event.parent_seq;
    if (event.type === "input_received") this.title ||= oneLine(event.blocks?.find(({ kind }) => kind === "text")?.content?.text, 200);
    Object.assign(this.tally, record.tally);
    if (record.saw) {
      const saw = { ...record.saw, add: record.saw.add.map((index) => this.blocks[index]) };
      this.inspector.requests.push({ event, saw, config: this.config });
    }
    if (record.spent) this.cost.points.push([event.seq, (record.spent.nanodollars ?? 0) / 1e9]);
    if (record.context) this.context.points.push([event.seq, record.context[0]]);
    this.window = record.context?.[1] ?? this.window;
    if (record.boundary) this.boundaries.push(event.seq);
    for (const name of ["spent", "status", "failed", "pending"]) this[name] = record[name] ?? this[name];
    try {
      this.conversation.take(record);
    } catch (error) {
      this.conversation.note("bad", `Event ${event.seq} cannot be shown here (${error.message}). It is under Events.`);
    }
  }

  /** The log has `seq` events, and can be read no further than those that were taken. */
  cutShort(seq, why) {
    const sound = this.records.length;
    const missing = Math.max(1, seq - sound);
    this.damage = `The log is damaged. It is cut after event ${figure(sound)}, and ${figure(missing)} of its ${count(sound + missing, "event")} cannot be read.`;
    this.conversation.cutShort([this.damage, why && h("span.why", why)]);
  }

  refresh() {
    const last = this.records.at(-1)?.event;
    const parent = this.id.includes("~") && this.id.slice(0, this.id.lastIndexOf("~"));
    document.title = plain(`${this.id} · turnlog`);
    fill(this.heading,
      h("p.crumbs", parent ? ["Subagent of ", sessionLink(parent)] : "Session", h("code", this.id), this.badges(), labelChips(this.source.labels)),
      h("h1", this.title || (this.damage ? "A damaged log" : "No input yet")),
      this.damage && h("p.note.bad.damage", this.damage, " Only the sound part is shown."));
    const peak = this.context.points.reduce((most, [, tokens]) => Math.max(most, tokens), 0);
    this.context.draw(this.boundaries, last?.seq ?? 1, this.window && `peak ${brief(peak)} of ${brief(this.window)}`);
    this.cost.draw(this.boundaries, last?.seq ?? 1, cost([this.spent]).endsWith("+") ? "at least; subagents included" : "subagents included");
    this.context.node.hidden = this.cost.node.hidden = Boolean(this.damage);
    fill(this.facts, Object.entries(this.figures()).map(([name, value]) => value && [h("dt", name), h("dd", value)]));
    this.verdict.cover(this.records.length);
    if (this.tab === "Events") this.events.update();
  }

  badges() {
    if (this.damage) return badge("damaged", "bad");
    const status = this.pending ? badge("waiting", "warn") : this.failed ? badge(`failed: ${words(this.failed)}`, "bad") : badge(this.status, STATUS_TONES[this.status]);
    return [status, this.tally.unknown > 0 && badge("outcome unknown", "warn"), this.verdict.verdict?.problem && badge("verification failed", "bad")];
  }

  figures() {
    const { tally, spent, records } = this;
    const [first, last] = [records[this.inherited ?? 0]?.event, records.at(-1)?.event];
    const start = { Model: this.config?.settings.model, Started: first && dated(first.at) };
    if (this.damage) return { ...start, "Readable until": last && dated(last.at), "Cost until then": cost([spent]), "Whole cost": "unknown" };
    const written = sum([spent], "cache_write_5m_tokens") + sum([spent], "cache_write_1h_tokens");
    const also = (...names) => names.filter((name) => tally[name]).map((name) => ` (${figure(tally[name])} ${name})`).join("");
    return {
      ...start,
      Lasted: first && duration(last.at - first.at),
      Turns: figure(tally.turns),
      Requests: figure(tally.requests) + also("discarded"),
      Calls: figure(tally.calls) + also("denied", "unknown"),
      "Tokens in": `${brief((spent.input_tokens ?? 0) + written)} new, ${brief(spent.cache_read_tokens)} cached`,
      "Tokens out": brief(spent.output_tokens),
      Events: figure(records.length) + (this.inherited ? ` (${figure(this.inherited)} inherited)` : ""),
    };
  }
}

/** Shows one view at a time, and keeps the reader's place in each for as long as the browser's tab lives. */
class Stage {
  constructor() {
    this.node = h("div.stage");
    history.scrollRestoration = "manual";
    this.ended = new AbortController();
    const { signal } = this.ended;
    addEventListener("pagehide", () => this.keepPlace(), { signal });
    for (const name of ["scroll", "resize"]) addEventListener(name, () => this.view?.offerJump(), { signal, passive: true });
  }

  keepPlace() {
    if (this.view && this.node.offsetWidth) keep(`place in ${this.view.id}`, this.view.place());
  }

  /** Takes a view, or any other node. */
  show(shown) {
    this.keepPlace();
    this.view = shown instanceof SessionView ? shown : null;
    this.view?.refresh();
    fill(this.node, this.view?.node ?? shown);
    if (!this.view) return scrollTo(0, 0);
    this.view.restore(kept(`place in ${shown.id}`) ?? { tab: "Conversation", places: { Conversation: { y: 0, atEnd: true } } });
  }
}
