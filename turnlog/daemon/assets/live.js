// A session as it runs: the report's view, fed from a stream, with the means to answer and to speak.

const RECONNECT_MS = 1500;

/** Does `work`, with `control` disabled meanwhile and any failure shown in `alert`. */
async function attempt(control, alert, work) {
  control.disabled = true;
  fill(alert);
  try {
    await work();
  } catch (error) {
    fill(alert, error.message);
  } finally {
    control.disabled = false;
  }
}

class Dock {
  constructor(client, id, onChange) {
    const post = async (path, body) => {
      await client.json(`${sessionPath(id)}/${path}`, body);
      onChange();
    };
    this.post = post;
    this.cards = new Map();
    this.questions = h("div.questions", { "aria-live": "polite" });
    this.alert = h("p.note.bad", { role: "alert" });
    this.box = h("textarea", {
      rows: 2, "aria-label": "Message", placeholder: "Send a message. Shift+Enter starts a new line.",
      oninput: () => (this.key = null),
      onkeydown: (event) => {
        if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
        event.preventDefault();
        this.send();
      },
    });
    this.sender = button("Send", () => this.send(), "primary");
    this.stopper = button("Interrupt", () => attempt(this.stopper, this.alert, () => post("interrupt", {})), "plain");
    this.resumer = button("Resume now", () => attempt(this.resumer, this.alert, () => post("resume", {})), "plain");
    this.node = h("div.dock", this.questions, this.alert, h("div.composer", this.box, this.resumer, this.stopper, this.sender));
    this.show({ status: "idle", pending: [] });
  }

  send() {
    const content = this.box.value;
    if (!content.trim() || this.sender.disabled) return;
    this.key ??= randomId(12); // sending again after a lost answer cannot double the message
    attempt(this.sender, this.alert, async () => {
      await this.post("messages", { content, key: this.key });
      if (this.box.value === content) [this.box.value, this.key] = ["", null];
    });
  }

  show({ status, pending }) {
    this.stopper.hidden = status === "idle";
    this.resumer.hidden = status !== "parked" || pending.length > 0;
    for (const [seq, card] of this.cards) {
      if (pending.some((question) => question.seq === seq)) continue;
      if (card.contains(document.activeElement)) this.box.focus({ preventScroll: true });
      card.remove();
      this.cards.delete(seq);
    }
    for (const question of pending) {
      if (!this.cards.has(question.seq)) this.cards.set(question.seq, this.questions.appendChild(this.card(question)));
    }
  }

  /** The whole input is shown, since that is what is being approved. */
  card(question) {
    const form = question.kind === "elicitation" && h("textarea", { rows: 2, "aria-label": "The values, as JSON" }, "{}");
    const why = h("input", { "aria-label": "Why it is denied", placeholder: "If you deny it, tell the model why (optional)" });
    const answer = (label, kind, body) => {
      const send = () => this.post(`approvals/${encodeURIComponent(question.id)}`, body());
      // The second half of a double click could land on the next question.
      const control = button(label, (click) => click.detail < 2 && attempt(control, this.alert, send), kind);
      return control;
    };
    const fields = Object.entries(question.input ?? {}).map(([name, value]) => [h("dt", name), h("dd", h("pre", textOf(value)))]);
    return h("section.question.warn",
      h("h3", `${question.tool} needs ${form ? "an answer" : "approval"} `, h("span.quiet", reasonFor(question), question.origin && ` · for ${question.origin}`)),
      h("dl.output", { tabindex: 0 }, fields), form,
      h("div.composer", why,
        answer("Deny", "plain", () => ({ behavior: "deny", message: why.value })),
        answer("Approve", "primary", () => ({ behavior: "allow", input: form ? JSON.parse(form.value) : null }))));
  }
}

class LiveSession {
  constructor(client, id, onChange) {
    Object.assign(this, { client, id, onChange, ended: new AbortController() });
    this.dock = id.includes("~") ? null : new Dock(client, id, onChange);
    this.notice = h("p.note.warn.connection", { role: "status" });
    this.stage = h("div");
    this.node = h("div.live", this.notice, this.stage);
    this.keepFollowing();
  }

  close() {
    this.ended.abort();
  }

  async keepFollowing() {
    while (!this.ended.signal.aborted) {
      try {
        if (await this.follow()) continue;
        fill(this.notice, "The connection has ended. Trying again…");
      } catch (error) {
        if (error instanceof Unauthorized) return;
        if (error.status < 500) return fill(this.node, h("p.empty", error.message));
        fill(this.notice, `${error.message}. Trying again…`);
      }
      await pause(RECONNECT_MS);
    }
  }

  /** Builds the view afresh. True if it must be built again at once: an erasure changes what has been shown. */
  async follow() {
    const path = sessionPath(this.id);
    const view = new SessionView(this.id, { profile: () => this.client.json(`${path}/profile`), verify: () => this.client.json(`${path}/verdict`) });
    const attached = new AbortController();
    try {
      for await (const frames of this.client.frames(`${path}/view`, AbortSignal.any([attached.signal, this.ended.signal]))) {
        const atEnd = !this.view || this.node.scrollHeight - this.node.scrollTop - this.node.clientHeight < 80;
        const [status, logged] = [view.status, view.records.length];
        for (const [kind, data] of frames) {
          if (kind === "record" && data.event.type === "content_erased" && this.view === view) return true;
          if (kind === "record") view.take(data);
          else if (kind === "text_delta") view.conversation.provisional(data.request, data.text);
          else if (kind === "live") this.present(view);
          else if (kind === "error") throw new Error(data.error.message);
        }
        if (this.view !== view) continue;
        if (view.records.length !== logged) this.update(view.status !== status);
        if (atEnd && view.tab === "Conversation") this.node.scrollTop = this.node.scrollHeight;
      }
    } finally {
      attached.abort();
    }
  }

  present(view) {
    const typing = this.dock?.box === document.activeElement || !this.view;
    this.view = view;
    fill(this.notice);
    fill(this.stage, view.node);
    add(view.column, this.dock?.node);
    if (typing) this.dock?.box.focus({ preventScroll: true });
    this.update(false);
  }

  update(statusChanged) {
    this.view.refresh();
    this.dock?.show(this.view);
    if (!statusChanged) return;
    this.onChange();
    if (this.view.tab === "Timeline") this.view.drawTimeline();
  }
}
