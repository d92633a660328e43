// A session as it runs: the report's view, fed from a stream, with the means to answer and to speak.

const RECONNECT_MS = 1500;

class Dock {
  /** `resizing` is given each change that alters the dock's height, to carry out. */
  constructor(client, id, speaks, onChange, resizing) {
    Object.assign(this, { client, id, onChange, resizing, alert: alertBox() });
    this.cards = new Cards(client, async () => (await this.ask(), onChange()), { onLeave: () => this.box.focus({ preventScroll: true }) });
    const unsent = kept(`message to ${id}`);
    this.key = unsent?.key;
    this.box = h("textarea", {
      rows: 1, "aria-label": "Message", placeholder: "Send a message", title: "Shift+Enter starts a new line",
      oninput: () => this.keep(null),
      onkeydown: (event) => {
        if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
        event.preventDefault();
        this.send();
      },
    });
    this.box.value = unsent?.text ?? "";
    this.sender = button("Send", () => this.send(), "primary");
    this.stopper = button("Interrupt", () => attempt(this.stopper, this.alert, () => this.post("interrupt", {})), "plain");
    this.resumer = button("Resume now", () => attempt(this.resumer, this.alert, () => this.post("resume", {})), "plain");
    this.node = h("div.dock", this.cards.node, this.alert, speaks && h("div.composer", this.box, this.resumer, this.stopper, this.sender));
  }

  async post(path, body) {
    await this.client.json(`${sessionPath(this.id)}/${path}`, body);
    this.onChange();
  }

  /** The key is kept with the text, so sending again after a lost answer or a reload cannot double the message. */
  keep(key) {
    keep(`message to ${this.id}`, { text: this.box.value, key: (this.key = key) });
  }

  send() {
    const content = this.box.value;
    if (!content.trim() || this.sender.disabled) return;
    this.keep(this.key ?? randomId(12));
    attempt(this.sender, this.alert, async () => {
      await this.post("messages", { content, key: this.key });
      if (this.box.value === content) this.box.value = "";
      this.keep(null);
    });
  }

  show({ status, pending }) {
    this.stopper.hidden = status === "idle";
    this.resumer.hidden = status !== "parked" || pending > 0 || !this.client.is();
    this.pending = pending;
  }

  async ask() {
    const asked = (this.asked = Symbol());
    try {
      const { approvals } = this.pending ? await this.client.json(`${sessionPath(this.id)}/approvals`) : { approvals: [] };
      if (asked === this.asked) this.resizing(() => this.cards.show(approvals));
    } catch (error) {
      if (this.client.reached) complain(this.alert, error);
    }
  }
}

class LiveSession {
  constructor(client, stage, id, onChange) {
    Object.assign(this, { client, stage, id, onChange, ended: new AbortController(), trouble: h("p.note.warn", { role: "status" }) });
    stage.show(h("div.empty", h("p", "Loading…"), this.trouble));
    this.keepFollowing();
  }

  close() {
    this.ended.abort();
  }

  /** A connection that was open when the daemon went away may never say so. */
  reconnect() {
    this.attached.abort();
  }

  async keepFollowing() {
    while (!this.ended.signal.aborted) {
      try {
        const next = await this.follow();
        if (next === "stop") return;
        if (next === "again") continue;
      } catch (error) {
        if (error instanceof Unauthorized || this.ended.signal.aborted) return;
        if (error.status < 500) return this.stage.show(h("p.empty", error.message));
        if (error.name === "AbortError") continue;
        fill(this.trouble, this.client.reached && ["The session is not being followed", error.status && ` (${error.message})`, ". Trying again…"]);
      }
      await pause(RECONNECT_MS);
    }
  }

  /** Reads the stream from its start. The view that is on show takes only what is new to it, and so stays as it is. */
  async follow() {
    const attached = (this.attached = new AbortController());
    let view, head, live, seen = 0;
    try {
      for await (const frames of this.client.frames(`${sessionPath(this.id)}/view`, AbortSignal.any([attached.signal, this.ended.signal]))) {
        const before = { atEnd: this.view?.atEnd, status: this.view?.status };
        const taken = [];
        for (const [kind, data] of frames) {
          if (kind === "head") {
            head = data;
            view = this.view && !this.erased && this.view.records.length <= head.seq ? this.view : this.newView(head.labels);
            view.conversation.dropDrafts();
          } else if (kind === "record" && ++seen > view.records.length) {
            if (data.event.type === "content_erased" && view === this.view) return (this.erased = true), "again"; // it changes what has been shown
            view.take(data);
            taken.push(data);
          } else if (kind === "live") {
            live = true;
            this.present(view);
          } else if (kind === "error") {
            if (data.error.type !== "damaged_log") throw Object.assign(new Error(data.error.message), { status: data.error.type === "unknown_session" ? 404 : 503 });
            return this.showDamage(view, head, data.error.message);
          } else if (live) this.hear(view.conversation, kind, data);
        }
        if (view && view === this.view) this.update(taken, before);
      }
    } finally {
      attached.abort();
    }
  }

  hear(conversation, kind, data) {
    if (kind === "text_delta" || kind === "thinking_delta") conversation.provisional(data.request, kind.replace("_delta", ""), data.text);
    if (kind === "tool_progress") conversation.running.get(data.id)?.report(data.text);
  }

  newView(labels) {
    const [{ client, id }, path] = [this, sessionPath(this.id)];
    const verify = client.is("auditor") && (() => client.json(`${path}/verdict`).finally(this.onChange));
    return new SessionView(id, { live: true, labels, verify, profile: () => client.json(`${path}/profile`) });
  }

  showDamage(view, head, why) {
    view.cutShort(head.seq, this.client.seesWholeStore && why);
    this.dock?.node.remove();
    if (this.client.is("auditor") && !this.id.includes("~")) add(view.side, (this.holds ?? new Holds(this.client, this.id)).open());
    this.stage.show(view);
    this.onChange();
    return "stop";
  }

  present(view) {
    const { client, id } = this;
    fill(this.trouble);
    if (view !== this.view) {
      const typing = this.view ? this.dock?.box === document.activeElement : !matchMedia("(pointer: coarse)").matches;
      Object.assign(this, { view, erased: false });
      if (!this.dock && !id.includes("~")) {
        const speaks = client.speaksIn(view.source.labels);
        this.dock = new Dock(client, id, speaks, this.onChange, (change) => this.keepingEnd(this.view.atEnd, change));
        this.schedules = new Schedules(client, id, speaks);
        this.holds = client.is("auditor") ? new Holds(client, id) : null;
      }
      add(view.foot, this.trouble, this.dock?.node);
      view.verdict.node.after(...[this.schedules?.node, this.holds?.open()].filter(Boolean));
      this.dock?.show(view);
      this.stage.show(view);
      if (typing) this.dock?.box.focus({ preventScroll: true });
    }
    this.dock?.show(view);
    this.dock?.ask();
    this.schedules?.refresh();
  }

  /** A reader who was at the end stays at the end. */
  keepingEnd(atEnd, change) {
    if (this.ended.signal.aborted) return;
    change();
    if (atEnd && ["Conversation", "Events"].includes(this.view.tab)) this.view.toEnd();
    this.view.offerJump();
  }

  update(taken, { atEnd, status }) {
    const { view } = this;
    this.keepingEnd(atEnd, () => taken.length && view.refresh());
    this.dock?.show(view);
    if (taken.some((record) => "pending" in record)) this.dock?.ask();
    if (taken.some(({ event }) => event.type.startsWith("schedule_"))) this.schedules?.refresh();
    if (status && status !== view.status) {
      this.onChange();
      if (view.tab === "Timeline") view.drawTimeline();
    }
  }
}
