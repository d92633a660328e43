// The daemon's page: ask for the token, offer what the viewer's roles allow, and show what the address names.

const POLL_MS = 3000;
const COSTS_EVERY_MS = 60_000;
const ANSWER_MS = 10_000; // a daemon that takes longer over the simplest request counts as lost
const IDLE_PER_BUSY = 5; // however large the store, polling takes a small share of the daemon's time

function askForToken(problem = "") {
  const token = h("input", { type: "password", id: "token", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    new Console(token.value.trim());
  };
  document.title = "turnlog";
  fill(document.body, h("form.gate", { onsubmit },
    h("h1", "turnlog"),
    h("label.quiet", { for: "token" }, "Your token, or the one that the daemon printed when it started."),
    token, h("p.note.bad", { role: "alert" }, problem), h("button.primary", "Open")));
  token.focus();
}

class Console {
  constructor(token) {
    keep("token", token); // never in an address
    this.client = new Client(token, () => this.leave("The daemon did not accept that token."), (reached) => this.showReach(reached));
    this.stage = new Stage();
    this.left = this.stage.ended;
    this.banner = h("p.note.bad.connection", { role: "status" });
    fill(document.body, this.banner);
    this.repeat(POLL_MS, () => this.ping());
    this.repeat(POLL_MS, () => this.node && Promise.all([this.inbox?.refresh(), this.list?.poll(), this.live?.dock?.ask()]), POLL_MS);
  }

  async repeat(everyMs, work, firstAfterMs = 0) {
    await pause(firstAfterMs);
    for (let first = true; !this.left.signal.aborted; first = false) {
      const began = performance.now();
      if (first || !document.hidden) await work();
      await pause(Math.max(everyMs, this.client.reached ? IDLE_PER_BUSY * (performance.now() - began) : 0));
    }
  }

  async ping() {
    const me = await this.client.request("v1/me", { signal: AbortSignal.timeout(ANSWER_MS) }).then((answer) => answer.json()).catch(() => null);
    if (!me || this.client.me || this.left.signal.aborted) return;
    this.client.me = me;
    this.build();
  }

  showReach(reached) {
    fill(this.banner, !reached && `The daemon at ${location.host} has not answered since ${clock(Date.now() / 1000)}. This page may be out of date. Trying again…`);
    if (!reached) return;
    for (const complaint of document.querySelectorAll(".unreachable")) complaint.remove();
    this.live?.reconnect();
  }

  async build() {
    const { client } = this;
    const reads = client.is("user", "auditor");
    this.inbox = client.is("user", "approver", "auditor") ? new Inbox(client, () => this.refresh()) : null;
    this.list = reads ? new SessionList(client) : null;
    this.costs = reads ? new Costs(client, () => this.list.labelNames) : null;
    this.screens = new Map([["/inbox", this.inbox], ["/costs", this.costs], ["/holds", client.seesWholeStore && new Holds(client)]].filter(([, screen]) => screen));
    const titles = { "/inbox": ["Inbox", this.inbox?.count], "/costs": ["Costs", this.costs?.today], "/holds": "Holds" };
    this.links = [...this.screens.keys()].map((name) => h("a", { href: `#${name}` }, titles[name]));
    const alert = alertBox();
    const creator = client.is("user") && button("New session", () => attempt(creator, alert, () => this.create()), "primary");
    this.folder = button(reads ? "Sessions" : "Account", () => this.unfold(this.folder.ariaExpanded !== "true"), "plain.folder");
    const onclick = ({ target }) => target.closest("a") && this.unfold(false);
    this.node = h("div.console",
      h("nav", { "aria-label": "Sessions", onclick },
        h("div.bar", h("strong", "turnlog"), this.folder, h("div.screens", this.links)),
        h("div.drawer", creator, alert, this.list?.node,
          h("p.line.account", h("span.gist.quiet", `${client.me.name} · ${client.me.roles.join(", ")}`), button("Sign out", () => this.signOut())))),
      this.stage.node);
    add(document.body, this.node);
    addEventListener("hashchange", () => this.open(), { signal: this.left.signal });
    const listed = this.refresh();
    if (sessionInAddress() === "/costs") await listed; // for the names of labels
    this.open();
    if (this.costs) this.repeat(COSTS_EVERY_MS, () => this.costs.refreshToday());
  }

  /** On a narrow screen, the list lies over the rest while it is unfolded. */
  unfold(open) {
    this.folder.ariaExpanded = open;
    this.node.classList.toggle("unfolded", open);
  }

  leave(problem) {
    if (this.left.signal.aborted) return;
    this.left.abort();
    this.live?.close();
    keep("token", null);
    askForToken(problem);
  }

  /** The next person at this tab finds no unsent message. */
  signOut() {
    this.leave();
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(keyFor(""))) sessionStorage.removeItem(key);
  }

  async create() {
    location.hash = encodeURIComponent((await this.client.json("v1/sessions", {})).id);
    this.refresh();
  }

  open() {
    const name = sessionInAddress() || "/inbox";
    this.live?.close();
    this.live = null;
    this.unfold(false);
    document.title = "turnlog";
    for (const link of this.links) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (name.startsWith("/")) this.stage.show(this.screens.get(name)?.open() ?? h("p.empty", "Your roles give you nothing to see here."));
    else this.live = new LiveSession(this.client, this.stage, name, () => this.refresh());
    this.list?.draw();
  }

  refresh() {
    return Promise.all([this.inbox?.refresh(), this.list?.filters.search.value && this.list.complete ? null : this.list?.refresh()]);
  }
}

const remembered = kept("token");
if (remembered) new Console(remembered);
else askForToken();
