// One tool call. Its row is the server's reading, shown as given; its story lists the events about it.

const SUBJECTS = ["command", "file_path", "pattern", "description", "skill", "query", "url", "path"];
const TONES = { ok: "good", error: "bad", invalid: "bad", denied: "bad", timeout: "warn", unknown: "warn", waiting: "warn", deferred: "warn", lost: "warn", running: "busy", background: "busy" };
const OUTCOMES = { ok: "done", unknown: "outcome unknown", cut: "cut off", proposed: "not run", waiting: "waiting for approval", background: "in background" };
const AWAITED = { result: "waiting for its result", question: "waiting for an answer", plan: "waiting for approval" };
const RESOLVED = { result: "result from ", question: "answered by ", plan: "approved by " };
const BASES = {
  function: "the program's own tool",
  read_only: "read-only",
  inert: "needs no approval",
  needs_approval: "the tool asks",
  outside: "outside the working folders",
  protected: "a protected path",
  opaque: "a command that cannot be read",
  unclear: "unclear what it touches",
  store: "the store is out of reach",
};

function reasonFor({ basis, rule }) {
  return [Object.hasOwn(BASES, basis) ? BASES[basis] : words(basis), rule && [" ", h("code", textOf(rule))]];
}

function subjectOf(input, folder) {
  const name = SUBJECTS.find((key) => typeof input?.[key] === "string");
  const asked = input?.questions?.[0]?.question ?? input?.plan;
  if (!name && typeof asked === "string") return oneLine(asked, 200);
  if (!name) return input?.todos ? count(input.todos.length, "item") : oneLine(JSON.stringify(input ?? ""), 200);
  const inFolder = name.endsWith("path") && folder && input[name].startsWith(`${folder}/`);
  return oneLine(input[name].slice(inFolder ? folder.length + 1 : 0, 600).replaceAll("\n", " ↵ "), 300);
}

/** A failure is usually told last. */
function endOf(result) {
  if (typeof result?.content !== "string") return gistOf(result);
  return result.content.trimEnd().slice(-2000).split("\n").filter((line) => line.trim()).slice(-2).map((line) => line.slice(0, 240)).join("\n");
}

function decisionOf(row) {
  const parts = [
    row.approved_by && ["approved by ", h("strong", row.approved_by)],
    row.denied_by && ["denied by ", h("strong", row.denied_by)],
    row.resolved_by && [RESOLVED[row.deferred ?? "result"], h("strong", row.resolved_by)],
    row.basis && row.basis !== "approval" && !row.deferred && reasonFor(row),
    row.edited_by && ["input changed by ", row.edited_by === "hook" ? "a hook" : h("strong", row.edited_by)],
  ];
  return parts.filter(Boolean).map((part, index) => [index > 0 && ", ", part]);
}

class Call {
  constructor(block, folder) {
    this.input = block.content?.input;
    this.subject = (input) => (block.content ? subjectOf(input, folder) : "erased");
    this.gist = h("code.gist");
    this.state = h("span.state");
    this.decision = h("span.decision");
    this.when = h("span.when");
    this.story = [];
    this.outside = h("div.outside");
    const summary = [h("span.tool", block.name), this.gist, h("span.decided", this.decision, this.when), this.state];
    this.details = fold("opening", summary, () => this.open());
    this.node = h("div.call", this.details, this.outside);
    if (block.markdown) add(this.outside, said("", block.markdown));
  }

  open() {
    this.inside = h("div.inside", h("h4", "The model's input"), excerpt(textOf(this.input)), this.story.map((make) => make()));
    return this.inside;
  }

  show(row) {
    fill(this.gist, this.subject(row.edited_by ? row.input : this.input));
    fill(this.decision, decisionOf(row));
    fill(this.when, (row.approved_by || row.denied_by || row.resolved_by) && row.answered_at && dated(row.answered_at));
    this.status = row.status;
    fill(this.state, badge(row.status === "deferred" ? AWAITED[row.deferred] : OUTCOMES[row.status] ?? row.status, TONES[row.status]));
    if (row.status !== "running") this.progress = this.progress?.remove();
    if (row.edited_by) fill((this.proposal ??= this.outside.appendChild(h("p.quiet.proposal"))), "The model proposed ", h("code", this.subject(this.input)));
    else this.proposal?.replaceChildren();
    this.diff?.classList.toggle("void", Boolean(row.result) || row.status === "discarded");
    if (row.result) fill((this.trouble ??= this.outside.appendChild(h("pre.trouble"))), endOf(row.result.content));
    else this.trouble?.remove();
  }

  /** What a running call has reported, which is not logged. */
  report(text) {
    if (this.status === "running" && text) fill((this.progress ??= this.outside.appendChild(h("pre.progress"))), text);
  }

  tell(heading, make = () => null) {
    const part = () => [h("h4", heading()), make()];
    if (this.inside) add(this.inside, part());
    else this.story.push(part);
  }

  showDiff(text) {
    if (text || this.diff) fill((this.diff ??= this.outside.appendChild(h("div"))), text && diff(text));
  }

  take(event) {
    switch (event.type) {
      case "check_requested":
        return event.input && this.tell(() => "A hook or an approver changed the input", () => excerpt(textOf(event.input)));
      case "approval_requested":
        return this.tell(
          () => [`${moment(event.at)} Asked`, event.origin && ` for ${event.origin}`, ": ", event.basis ? reasonFor(event) : event.kind],
          () => event.origin && excerpt(`${event.tool} ${textOf(event.input)}`),
        );
      case "approval_answered":
        return this.answered(event);
      case "call_resolved":
        return this.tell(() => `${moment(event.at)} Result given${event.by ? ` by ${event.by}` : ""}`, () => verbatim(event.result.content));
      case "tool_started":
        this.started = event.at;
        return this.tell(() => [`${moment(event.at)} Allowed: `, reasonFor(event)]);
      case "tool_finished":
        return this.finished(event);
      case "hook_finished":
        return this.tell(() => `Hook: ${event.decision ?? "no decision"}`, () => excerpt(textOf([event.reason, event.report].filter(Boolean))));
      case "call_reopened":
        return this.tell(() => `Lost in a crash, and run again: ${words(event.why)}`);
      case "late_result":
        return this.tell(() => "A late result", () => verbatim(event.result.content));
      case "task_finished":
        return this.tell(() => "Its background task ended", () => verbatim(event.notice.content));
      case "subagent_spent":
        this.child ??= this.outside.appendChild(h("p.child"));
        return fill(this.child, "Subagent ", sessionLink(event.child), h("span.quiet", ` · ${cost(event.usage)}`));
    }
  }

  answered(event) {
    const verb = { allow: "approved", deny: "denied", defer: "passed on" }[event.behavior];
    this.tell(() => `${moment(event.at)} Answered: ${verb} by ${event.by}`, () => (event.message ?? event.input) && excerpt(textOf(event.message ?? event.input)));
  }

  finished(event) {
    const took = this.started ? ` after ${duration(event.at - this.started)}` : "";
    this.tell(() => `Result${took}`, () => verbatim(event.result.content));
  }
}
