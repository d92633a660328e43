// One tool call: what it asked for, who let it or stopped it, and what came of it.

const SUBJECTS = ["command", "file_path", "pattern", "description", "skill", "query", "url", "path"];
const TONES = { ok: "good", error: "bad", invalid: "bad", denied: "bad", timeout: "warn", unknown: "warn" };
const OUTCOMES = { ok: "done", unknown: "outcome unknown", cut: "cut off" };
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
  if (!name) return input?.todos ? count(input.todos.length, "item") : oneLine(JSON.stringify(input ?? ""), 200);
  const inFolder = name.endsWith("path") && folder && input[name].startsWith(`${folder}/`);
  return oneLine(input[name].slice(inFolder ? folder.length + 1 : 0, 600).replaceAll("\n", " ↵ "), 300);
}

/** A failure is usually told last. */
function endOf(result) {
  if (typeof result?.content !== "string") return gistOf(result);
  return result.content.trimEnd().slice(-2000).split("\n").filter((line) => line.trim()).slice(-2).map((line) => line.slice(0, 240)).join("\n");
}

class Call {
  constructor(block, folder) {
    this.input = block.content?.input;
    this.state = h("span.state", badge("not run"));
    this.decision = h("span.decision");
    this.story = [];
    this.outside = h("div.outside");
    const subject = block.content ? subjectOf(this.input, folder) : "erased";
    const summary = [h("span.tool", block.name), h("code.gist", subject), this.decision, this.state];
    this.details = fold("opening", summary, () => this.open());
    this.node = h("div.call", this.details, this.outside);
  }

  open() {
    this.inside = h("div.inside", h("h4", "Input"), excerpt(textOf(this.input)), this.story.map((make) => make()));
    return this.inside;
  }

  tell(heading, make = () => null) {
    const part = () => [h("h4", heading()), make()];
    if (this.inside) add(this.inside, part());
    else this.story.push(part);
  }

  mark(label, tone) {
    fill(this.state, badge(label, tone));
  }

  showDiff(text) {
    this.diff ??= this.outside.appendChild(h("div"));
    fill(this.diff, diff(text));
  }

  take(event) {
    switch (event.type) {
      case "check_requested":
        return event.input && this.tell(() => "A hook or an approver changed the input", () => excerpt(textOf(event.input)));
      case "approval_requested":
        this.mark("waiting for approval", "warn");
        return this.tell(
          () => [`${clock(event.at)} Asked`, event.origin && ` for ${event.origin}`, ": ", reasonFor(event)],
          () => event.origin && excerpt(`${event.tool} ${textOf(event.input)}`),
        );
      case "approval_answered":
        return this.answered(event);
      case "tool_started":
        this.mark("running", "busy");
        this.started = event.at;
        if (!(event.basis === "approval" && this.answer)) fill(this.decision, reasonFor(event));
        return this.tell(() => [`${clock(event.at)} Allowed: `, reasonFor(event)]);
      case "tool_finished":
        return this.finished(event);
      case "hook_finished":
        return this.tell(() => `Hook: ${event.decision ?? "no decision"}`, () => excerpt(textOf([event.reason, event.report].filter(Boolean))));
      case "call_reopened":
        return this.tell(() => `Lost in a crash, and run again: ${words(event.why)}`);
      case "late_result":
        return this.tell(() => "A late result, which the model never saw", () => verbatim(event.result.content));
      case "task_finished":
        this.mark(`task ${OUTCOMES[event.outcome] ?? event.outcome}`, TONES[event.outcome]);
        return this.tell(() => "Its background task ended", () => verbatim(event.notice.content));
      case "subagent_spent":
        this.child ??= this.outside.appendChild(h("p.child"));
        return fill(this.child, "Subagent ", sessionLink(event.child), h("span.quiet", ` · ${cost(event.usage)}`));
    }
  }

  answered(event) {
    const verb = { allow: "approved", deny: "denied", defer: "passed on" }[event.behavior];
    if (event.behavior !== "defer") {
      this.answer = event;
      fill(this.decision, `${verb} by `, h("strong", event.by));
      this.mark(this.started ? "running" : verb, "busy");
    }
    this.tell(() => `${clock(event.at)} Answered: ${verb} by ${event.by}`, () => (event.message ?? event.input) && excerpt(textOf(event.message ?? event.input)));
  }

  finished(event) {
    this.done = true;
    this.mark(event.detached ? "in background" : (OUTCOMES[event.outcome] ?? event.outcome), TONES[event.outcome]);
    if (event.outcome === "denied" && this.answer?.behavior !== "deny") fill(this.decision, reasonFor(event));
    if (event.outcome !== "ok") {
      this.diff?.classList.add("void");
      add(this.outside, h("pre.trouble", endOf(event.result.content)));
    }
    const took = this.started ? ` after ${duration(event.at - this.started)}` : "";
    this.tell(() => `Result${took}`, () => verbatim(event.result.content));
  }
}
