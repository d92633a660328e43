// The conversation, built an event at a time, so that a finished log and a live one take the same path.

const ITEMS_IN_A_GROUP = 40; // the browser lays out only the groups that are in view
const PURPOSES = { model_requested: "Request", compaction_requested: "Summary request", side_requested: "Side request" };
const CHATTER = {
  session_forked: (e) => ["Forked from ", sessionLink(e.parent), ` after event ${e.parent_seq}`],
  interrupt_requested: (e) => `Interrupted by ${e.by}`,
  retry_scheduled: (e) => `Retry ${e.attempt} of ${e.attempts_max} in ${duration(e.delay_s)}: ${words(e.failure)}`,
  model_switched: (e) => `Switched to ${e.model}`,
  output_limit_raised: (e) => `The output limit was raised to ${count(e.max_tokens, "token")}`,
  turn_parked: (e) => e.reason !== "approval" && `Parked: ${words(e.reason)}${e.until ? `, until ${dated(e.until)}` : ""}`,
  turn_unparked: (e) => `Carried on${e.by ? ` by ${e.by}` : ""}`,
  work_lost: (e) => `Work in flight was lost (${e.cause}), and the session carried on from its log`,
  summary_failed: (e) => `The summary failed: ${oneLine(e.why, 300)}`,
  input_returned: (e) => `The model never saw input ${e.input}: ${oneLine(e.why, 300)}`,
};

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
    this.items = 0;
    this.folder = "";
  }

  put(node) {
    if (this.items++ % ITEMS_IN_A_GROUP === 0) this.group = this.node.appendChild(h("div.group"));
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
    else if (CHATTER[event.type]?.(event)) this.note("warn", CHATTER[event.type](event));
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

  /** Text that has not been logged yet. */
  provisional(request, text) {
    const step = this.steps.get(request);
    if (step && !step.over) fill((step.draft ??= step.node.appendChild(h("div.prose.draft"))), (step.heard += text));
  }

  requested(record) {
    const { event } = record;
    const step = { at: event.at, facts: h("span.facts", event.model), marks: h("span.marks"), heard: "" };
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
        add(step.body, call.node);
      } else if (block.kind !== "thinking" || block.content?.thinking) {
        add(step.body, step.aside ? folded(block, "answer") : spoken(block));
      }
      const text = block.content?.text;
      if (text && step.draft) fill(step.draft, (step.heard = step.heard.startsWith(text) ? step.heard.slice(text.length) : ""));
    }
    return step;
  }

  close(step) {
    step.over = true;
    step.draft?.remove();
  }

  model_responded(event, record) {
    const step = this.blocks_received(event, record);
    this.close(step);
    add(step.facts, ` · ${duration(event.at - step.at)} · ${brief(event.context_tokens)} tokens · ${cost(event.usage)}`);
    if (!["end_turn", "tool_use"].includes(event.stop_reason)) add(step.marks, badge(words(event.stop_reason), "warn"));
    if (event.withdrawn) add(step.marks, badge(`${count(event.withdrawn.length, "block")} withdrawn`, "warn"));
  }

  model_failed(event, record) {
    const step = this.blocks_received(event, record);
    this.close(step);
    add(step.marks, badge([words(event.failure), event.status >= 400 && ` ${event.status}`], "bad"));
    step.failed = true;
    if (oneLine(event.message).toLowerCase() !== event.failure) add(step.body, h("p.trouble", oneLine(event.message, 600)));
  }

  response_discarded(event) {
    const step = this.steps.get(event.request);
    this.close(step);
    step.node.classList.add("discarded");
    add(step.marks, badge(step.failed ? "discarded" : `discarded: ${words(event.reason)}`, "warn"));
  }

  configured({ config }) {
    this.folder = config.policy?.cwd ?? "";
    if (this.items) this.note("plain", `Settings changed: ${config.settings.model}, ${config.policy?.mode ?? "erased"} mode`);
  }

  messages_seeded(event) {
    this.put(h("div.asides", (event.blocks ?? []).map((block) => folded(block, `given, ${ORIGINS[block.origin]}`))));
  }

  input_received(event) {
    const waiting = badge("queued");
    const header = h("header", h("span.who", event.by || "user"), waiting, h("span.facts", clock(event.at)));
    this.inputs.set(event.seq, { waiting, node: this.put(h("article.input", header, (event.blocks ?? []).map(spoken))) });
  }

  input_prepared(event) {
    const { node } = this.inputs.get(event.input);
    if (event.blocks) add(node, fold("aside", h("span.label", "as expanded"), () => event.blocks.map((block) => verbatim(block.content))));
  }

  turn_started(event) {
    this.inputs.get(event.input)?.waiting.remove();
  }

  input_delivered(event) {
    this.turn_started(event);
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
