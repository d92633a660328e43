// The conversation, built an event at a time, so that a finished log and a live one take the same path.

const ITEMS_IN_A_GROUP = 40; // the browser lays out only the groups that are in view
const PURPOSES = { model_requested: "Request", compaction_requested: "Summary request", side_requested: "Side request" };
const CHATTER = {
  session_forked: (e) => ["Forked from ", sessionLink(e.parent), ` after event ${e.parent_seq}`],
  interrupt_requested: (e) => `Interrupted by ${e.by}`,
  retry_scheduled: (e) => `Retry ${e.attempt} of ${e.attempts_max} in ${duration(e.delay_s)}: ${words(e.failure)}`,
  model_switched: (e) => `Switched to ${e.model}`,
  output_limit_raised: (e) => `The output limit was raised to ${count(e.max_tokens, "token")}`,
  turn_parked: (e) => !["approval", "result"].includes(e.reason) && `Parked: ${words(e.reason)}${e.until ? `, until ${dated(e.until)}` : ""}`,
  turn_unparked: (e) => `Carried on${e.by ? ` by ${e.by}` : ""}`,
  work_lost: (e) => `Work in flight was lost (${e.cause}), and the session carried on from its log`,
  summary_failed: (e) => `The summary failed: ${oneLine(e.why, 300)}`,
  schedule_set: (e) => `${e.by || "Someone"} set ${e.name ? `the schedule ${e.name}` : "a timed message"}${e.cron ? ` (${e.cron}, ${e.tz})` : ""}, first due ${dated(e.due)}`,
  schedule_cancelled: (e) => `${e.by || "Someone"} cancelled the schedule ${e.name}`,
  run_started: (e) => (e.session ? [`The schedule ${e.name} started `, sessionLink(e.session)] : `The schedule ${e.name} skipped a run. ${oneLine(e.problem, 300)}`),
  input_returned: (e) => `The model never saw input ${e.input}: ${oneLine(e.why, 300)}`,
};

const OPEN = new Set(["proposed", "waiting", "running", "deferred", "lost", "background"]);
const ROUTINE = new Set(["session_forked", "schedule_set", "schedule_cancelled", "run_started"]);

class Conversation {
  constructor(inspect) {
    this.node = h("div.conversation");
    this.inspect = inspect;
    this.steps = new Map();
    this.calls = new Map();
    this.inputs = new Map();
    this.hooks = new Map();
    this.places = []; // by event: the element that shows it, or the last before it
    this.spoke = new Set(); // the events that brought blocks
    this.items = [];
    this.running = new Map(); // calls, by the id that their progress names
    this.folder = "";
  }

  put(node) {
    if (this.items.length % ITEMS_IN_A_GROUP === 0) this.group = this.node.appendChild(h("div.group"));
    this.items.push(node);
    return (this.latest = this.group.appendChild(node));
  }

  note(tone, ...text) {
    return this.put(h(`p.note.${tone}`, text));
  }

  take(record) {
    const { event } = record;
    const call = this.calls.get(record.call);
    call?.take(event);
    if (event.blocks ?? event.result) this.spoke.add(event.seq);
    if (PURPOSES[event.type]) this.requested(record);
    else if (this[event.type]) this[event.type](event, record);
    else if (CHATTER[event.type]?.(event)) this.note(ROUTINE.has(event.type) ? "plain" : "warn", CHATTER[event.type](event), h("span.when", dated(event.at)));
    for (const [number, row] of Object.entries(record.steps ?? {})) this.showStep(this.steps.get(Number(number)), row);
    for (const [seq, row] of Object.entries(record.inputs ?? {})) this.showInput(this.inputs.get(Number(seq)), row);
    for (const [number, row] of Object.entries(record.rows ?? {})) this.calls.get(Number(number))?.show(row);
    for (const [number, text] of Object.entries(record.diffs ?? {})) this.calls.get(Number(number))?.showDiff(text);
    this.places[event.seq] = call?.node ?? this.steps.get(event.type.startsWith("hook") ? 0 : event.request)?.node ?? this.latest;
  }

  reveal(seq) {
    const node = this.places[seq] ?? this.node;
    node.tabIndex = -1;
    node.scrollIntoView({ block: "center" });
    node.focus({ preventScroll: true });
  }

  /** The first item in view, and its place in the window. Pixels alone would not do, since unseen groups are not laid out. */
  anchor() {
    const inView = (node) => node.getBoundingClientRect().bottom > 0;
    const node = [...([...this.node.children].find(inView)?.children ?? [])].find(inView);
    return node && { item: this.items.indexOf(node), top: node.getBoundingClientRect().top };
  }

  scrollTo({ item, top }) {
    const node = this.items[item];
    if (!node) return false;
    const index = Math.floor(item / ITEMS_IN_A_GROUP);
    for (const group of [...this.node.children].slice(Math.max(0, index - 1), index + 2)) group.classList.add("laid-out");
    scrollBy(0, node.getBoundingClientRect().top - top);
    return true;
  }

  /** Whatever was open where the log is cut may have ended in any way. */
  cutShort(why) {
    for (const call of this.calls.values()) {
      if (OPEN.has(call.status)) fill(call.state, badge("the rest is unreadable", "bad"));
    }
    this.put(h("p.note.bad.cut", why));
  }

  /** Text or thinking that has not been logged yet. */
  provisional(request, kind, text) {
    const step = this.steps.get(request);
    if (!step || step.over) return;
    const draft = (step.drafts[kind] ??= { text: "", node: step.node.appendChild(h(`div.prose.draft.${kind}`)) });
    fill(draft.node, (draft.text += text));
  }

  dropDrafts(steps = this.steps.values()) {
    for (const step of steps) {
      for (const { node } of Object.values(step.drafts)) node.remove();
      step.drafts = {};
    }
  }

  requested(record) {
    const { event } = record;
    const step = { model: event.model, facts: h("span.facts", event.model), marks: h("span.marks"), drafts: {} };
    const title = h("span.who", `${PURPOSES[event.type]} ${event.request}`);
    const saw = button("What the model saw", () => this.inspect(event.request));
    step.body = h("div.body");
    step.aside = event.type !== "model_requested";
    step.node = this.put(h("article.step", h("header", title, step.marks, step.facts, saw), step.body));
    this.steps.set(event.request, step);
  }

  blocks_received(event, record) {
    const step = this.steps.get(event.request);
    for (const block of event.blocks ?? []) {
      const number = record.calls?.[block.index];
      if (number) {
        const call = new Call(block, this.folder);
        this.calls.set(number, call);
        this.running.set(block.id, call);
        add(step.body, call.node);
      } else if (block.kind !== "thinking" || block.content?.thinking) {
        add(step.body, step.aside ? folded(block, "answer") : spoken(block));
      }
      const [draft, text] = [step.drafts[block.kind], block.content?.text ?? block.content?.thinking];
      if (text && draft) fill(draft.node, (draft.text = draft.text.startsWith(text) ? draft.text.slice(text.length) : ""));
    }
    return step;
  }

  model_responded(event, record) {
    this.blocks_received(event, record);
  }

  model_failed(event, record) {
    const step = this.blocks_received(event, record);
    if (oneLine(event.message).toLowerCase() !== event.failure) add(step.body, h("p.trouble", oneLine(event.message, 600)));
  }

  showStep(step, row) {
    step.over = true;
    this.dropDrafts([step]);
    step.node.classList.toggle("discarded", Boolean(row.discarded));
    const facts = [step.model, row.outcome && duration(row.duration_s), row.tokens && `${brief(row.tokens)} tokens`, row.usage && row.outcome !== "lost" && cost(row.usage)];
    fill(step.facts, facts.filter(Boolean).join(" · "));
    fill(step.marks,
      row.outcome === "lost" && badge("lost", "warn"),
      row.failure && badge([words(row.failure), row.status >= 400 && ` ${row.status}`], "bad"),
      row.stop_reason && !["end_turn", "tool_use"].includes(row.stop_reason) && badge(words(row.stop_reason), "warn"),
      row.withdrawn && badge(`${count(row.withdrawn, "block")} withdrawn`, "warn"),
      row.discarded && badge(row.outcome === "ok" ? `discarded: ${words(row.discarded)}` : "discarded", "warn"));
  }

  configured({ config }) {
    this.folder = config.policy?.cwd ?? "";
    if (this.items.length) this.note("plain", `Settings changed: ${config.settings.model}, ${config.policy?.mode ?? "erased"} mode`);
  }

  messages_seeded(event) {
    this.put(h("div.asides", (event.blocks ?? []).map((block) => folded(block, `given, ${ORIGINS[block.origin]}`))));
  }

  input_received(event) {
    const marks = h("span.marks");
    const header = h("header", h("span.who", event.by || "user"), marks, h("span.facts", moment(event.at)));
    this.inputs.set(event.seq, { marks, node: this.put(h("article.input", header, (event.blocks ?? []).map(spoken))) });
  }

  showInput(input, { status, timer }) {
    if (input) fill(input.marks, timer && badge(`timer ${timer}`), status === "queued" && badge("queued"), status === "returned" && badge("never seen", "warn"));
  }

  input_prepared(event) {
    const { node } = this.inputs.get(event.input);
    if (event.blocks) add(node, fold("aside", h("span.label", "as expanded"), () => event.blocks.map((block) => verbatim(block.content))));
  }

  input_delivered(event) {
    this.added(event.lead);
  }

  notices_queued(event) {
    this.added(event.blocks);
  }

  model_prompted(event) {
    this.put(h("div.asides", folded(event.block, `sent back: ${words(event.reason)}`)));
  }

  added(blocks) {
    if (blocks) this.put(h("div.asides", blocks.map((block) => folded(block, block.origin))));
  }

  hook_requested(event) {
    this.hooks.set(event.seq, event.point);
  }

  hook_finished(event, record) {
    const about = oneLine(event.reason ?? event.warning, 300);
    if (!record.call && (event.decision || event.stop || event.failed || about)) {
      this.note("warn", `${this.hooks.get(event.request)} hook: ${event.decision ?? (event.stop ? "stop" : "warning")}`, about && `. ${about}`);
    }
    this.added(event.context);
  }

  results_replaced(event) {
    for (const [number, block] of event.results) {
      this.calls.get(number)?.tell(() => `What the model saw in its place (${event.reason})`, () => verbatim(block.content));
    }
  }

  history_rewritten(event) {
    this.put(h("p.rule.boundary", `Context rewritten at ${brief(event.tokens_before)} tokens: ${event.reason}`));
    this.added((event.splices ?? []).flatMap((splice) => splice.blocks ?? []).filter((block) => block.origin === "summary"));
  }

  content_erased(event) {
    const seqs = event.erased ?? [];
    for (const seq of seqs) if (this.spoke.has(seq)) this.places[seq]?.classList.add("erased");
    this.put(h("p.rule.boundary", `${event.by} erased content from ${count(seqs.length, "event")} · ${dated(event.at)}`));
  }

  turn_ended(event) {
    const facts = [words(event.reason), count(event.steps ?? 0, "step"), duration(event.duration_s), cost(event.usage)];
    if (event.text && (event.is_error || !event.steps)) this.put(h(event.is_error ? "p.note.bad" : "div.note", excerpt(textOf(event.text), "span.prose")));
    this.put(h(`p.rule${event.is_error ? ".bad" : ""}`, `Turn ${event.turn} · ${facts.join(" · ")}`));
  }
}
