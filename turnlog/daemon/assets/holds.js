// Legal holds: those that keep one session, or all in the store. An admin of the whole store can place and release them.

class Holds {
  constructor(client, session = "") {
    Object.assign(this, { client, session, list: h("div"), alert: alertBox(), manages: client.is() && client.seesWholeStore });
    const title = session ? h("h3", "Legal holds") : [h("h1", "Legal holds"), h("p.quiet", "Nothing can erase a held session.")];
    const form = this.manages && (session ? fold("aside", "Place a hold", () => this.form()) : this.form());
    this.node = h(session ? "section.holds" : "main.screen.holds", title, !session && form, this.alert, this.list, session && form);
  }

  open() {
    this.refresh();
    return this.node;
  }

  form() {
    const target = !this.session && field("A session's id, or NAME=VALUE");
    const reason = field("Reason");
    return actionForm([target, reason], "Hold", async () => {
      const given = this.session || target.value.trim();
      const [name, ...value] = given.split("=");
      const held = value.length ? { labels: { [name.trim()]: value.join("=").trim() } } : { session: given };
      const { sessions } = await this.client.json("v1/holds", { ...held, reason: reason.value });
      await this.refresh();
      if (!sessions) fill(this.alert, `The hold is placed, but no session has the label ${given} yet.`);
    });
  }

  async refresh() {
    try {
      const holds = await this.client.json(this.session ? `${sessionPath(this.session)}/holds` : "v1/holds");
      fill(this.alert);
      showRows(this.list, holds, (hold) => this.row(hold), h("p.quiet", "None."));
    } catch (error) {
      complain(this.alert, error);
    }
  }

  row({ session, labels, reason, by, at }) {
    const release = async () => {
      await this.client.json("v1/holds/release", { session: session || null, labels, reason });
      await this.refresh();
    };
    const control = button("Release", () => confirm("Release this hold? What it keeps can then be erased.") && attempt(control, this.alert, release));
    return h("div.entry",
      h("p.line", h("strong", reason || "No reason given"), this.manages && control),
      h("p.quiet", "On ", session ? sessionLink(session) : labelChips(labels), ` · ${by} · ${dated(at)}`));
  }
}
