// Whatever waits for a person or a result, as cards. The inbox and a session's own view show the same ones.

const NEEDS = { permission: "needs approval", elicitation: "needs values", result: "waits for its result", question: "asks", plan: "has a plan" };

function age(since) {
  const seconds = Date.now() / 1000 - since;
  return seconds < 60 ? "under a minute" : seconds < 120 ? "1 min" : duration(seconds);
}

/** The whole input is shown, since that is what is being approved. */
const inputFields = (input) => h("dl.output", Object.entries(input ?? {}).map(([name, value]) => [h("dt", name), h("dd", h("pre", textOf(value)))]));

/** A box that says when it hides a part, since not every browser shows a scroll bar and the part may matter. */
function scrolling(body) {
  const warning = h("p.overflow", { hidden: true }, "↓ There is more below. Scroll to read it all.");
  const check = () => (warning.style.visibility = box.scrollHeight - box.scrollTop - box.clientHeight > 2 ? "" : "hidden");
  const box = h("div.asked", { tabindex: 0, onscroll: check }, body);
  new ResizeObserver(() => requestAnimationFrame(() => ((warning.hidden = box.scrollHeight - box.clientHeight <= 2), check()))).observe(box);
  return h("div.scrolling", box, warning);
}

class Card {
  constructor(client, waiting, onAnswer, linked) {
    Object.assign(this, { client, waiting, onAnswer, alert: alertBox(), age: h("span.age"), queued: h("p.quiet") });
    const { kind, tool, session, since, expires_at, by, origin, reason, description, labels, cannot_answer } = waiting;
    const [body, controls] = this[kind]();
    const asker = kind === "question" || kind === "plan" ? "The agent" : tool;
    const [basis, ...rule] = reason.split(": ");
    const facts = [`since ${dated(since)}`, expires_at && `expires ${dated(expires_at)}`, by && `turn begun by ${by}`, origin && `for ${origin}`];
    this.node = h("section.question.warn",
      h("header", h("h3", `${asker} ${NEEDS[kind]}`), linked && (client.is("user", "auditor") ? sessionLink(session) : h("code", session)), linked && labelChips(labels), this.age),
      asker === tool && description && h("div.about", excerpt(description, "p.description", { lines: 2, chars: 240 })),
      scrolling(body),
      h("p.quiet", reason && [reasonFor({ basis, rule: rule.join(": ") }), " · "], facts.filter(Boolean).join(" · ")), this.queued,
      this.alert, cannot_answer ? h("p.quiet.cannot", `You cannot answer: ${cannot_answer}.`) : h("div.composer", controls));
  }

  update({ since, queued }) {
    fill(this.age, `waiting ${age(since)}`);
    fill(this.queued, queued.length > 0 && `Queued behind it: ${queued.map((text) => oneLine(text, 120)).join(" · ")}`);
  }

  control(label, kind, body, route = "approvals") {
    const { session, tool_use_id } = this.waiting;
    const send = async () => {
      await this.client.json(`${sessionPath(session)}/${route}/${encodeURIComponent(tool_use_id)}`, body());
      await this.onAnswer();
    };
    // The second half of a double click could land on the next question.
    const control = button(label, (click) => click.detail < 2 && attempt(control, this.alert, send), kind);
    return control;
  }

  denial(label = "Deny") {
    const why = field("Why not (optional)", { required: false });
    return [why, this.control(label, "plain", () => ({ behavior: "deny", message: why.value }))];
  }

  allowance(label, input = () => null, kind = "primary") {
    return this.control(label, kind, () => ({ behavior: "allow", input: input() }));
  }

  permission() {
    return [inputFields(this.waiting.input), [this.denial(), this.allowance("Approve")]];
  }

  elicitation() {
    const values = h("textarea", { rows: 2, "aria-label": "The values, as JSON", disabled: Boolean(this.waiting.cannot_answer) }, "{}");
    return [[inputFields(this.waiting.input), values], [this.denial(), this.allowance("Send", () => JSON.parse(values.value))]];
  }

  plan() {
    const { input, formatted } = this.waiting;
    const withEdits = this.allowance("Approve, and accept edits", () => ({ mode: "acceptEdits" }), "plain");
    return [said(input.plan, formatted), [this.denial(), withEdits, this.allowance("Approve")]];
  }

  result() {
    const text = field("The result, or why it failed");
    const given = (name) => () => {
      if (!text.value.trim()) throw new Error("Write the result, or why it failed.");
      return { [name]: text.value };
    };
    return [inputFields(this.waiting.input), [text, this.control("It failed", "plain", given("error"), "results"), this.control("Give the result", "primary", given("result"), "results")]];
  }

  question() {
    const sets = this.waiting.input.questions.map(({ question, options = [], multiSelect }) => {
      const name = randomId(6);
      const boxes = options.map(() => h("input", { type: multiSelect ? "checkbox" : "radio", name }));
      const other = field(options.length ? "Another answer" : "Your answer", { required: false });
      if (!multiSelect) {
        other.addEventListener("input", () => boxes.forEach((box) => (box.checked = false)));
        for (const box of boxes) box.addEventListener("change", () => (other.value = ""));
      }
      const choices = options.map(({ label, description }, at) => h("label", boxes[at], h("span", label, description && h("span.quiet", ` · ${description}`))));
      const answer = () => {
        const given = [...options.filter((_, at) => boxes[at].checked).map(({ label }) => label), other.value.trim()].filter(Boolean);
        if (!given.length) throw new Error(`This has no answer yet: ${question}`);
        return [question, given.join(", ")];
      };
      return { answer, node: h("fieldset", { disabled: Boolean(this.waiting.cannot_answer) }, h("legend", question), choices, other) };
    });
    const answers = () => ({ answers: Object.fromEntries(sets.map(({ answer }) => answer())) });
    return [sets.map(({ node }) => node), [this.denial("Decline"), this.allowance("Answer", answers)]];
  }
}

class Cards {
  constructor(client, onAnswer, { linked = false, onLeave = () => {} } = {}) {
    Object.assign(this, { client, onAnswer, linked, onLeave, cards: new Map(), node: h("div.questions", { "aria-live": "polite", "aria-relevant": "additions" }) });
  }

  /** New cards go last, and those that stay keep what has been typed into them. */
  show(approvals) {
    const waiting = new Map(approvals.map((one) => [JSON.stringify([one.session, one.tool_use_id, one.since, one.input, one.cannot_answer]), one]));
    for (const [key, card] of this.cards) {
      if (waiting.has(key)) continue;
      if (card.node.contains(document.activeElement)) this.onLeave();
      this.cards.delete(key);
      this.retire(card);
    }
    for (const [key, one] of waiting) {
      if (!this.cards.has(key)) this.cards.set(key, new Card(this.client, one, this.onAnswer, this.linked));
      const card = this.cards.get(key);
      if (!card.node.parentNode) this.node.append(card.node);
      card.update(one);
    }
  }

  /** In the inbox it keeps its space, or another call's Approve could slide under a pointer that is about to click. */
  retire({ node, age }) {
    if (!this.linked) return node.remove();
    Object.assign(node, { inert: true, className: "question plain settled" });
    fill(age, "no longer waiting");
  }

  sweep() {
    for (const node of this.node.querySelectorAll(".settled")) node.remove();
  }
}
