// The daemon's page: ask for the token, list the sessions, and show the one that the address names.

const LIST_EVERY_MS = 3000;
const LIST_PAGE = 50;
const LIST_MAX = 1000;
const TOKEN_KEY = `turnlog token for ${ROOT}`; // kept for this tab alone, and never in an address

function askForToken(problem = "") {
  const field = h("input", { type: "password", id: "token", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    new Console(field.value.trim());
  };
  document.title = "turnlog";
  fill(document.body, h("form.gate", { onsubmit },
    h("h1", "turnlog"),
    h("label.quiet", { for: "token" }, "The daemon's token: TURNLOG_TOKEN, or the one that it printed when it started."),
    field, h("p.note.bad", { role: "alert" }, problem), h("button.primary", "Open")));
  field.focus();
}

class Console {
  constructor(token) {
    sessionStorage.setItem(TOKEN_KEY, token);
    this.client = new Client(token, () => this.leave("The daemon did not accept that token."));
    this.limit = LIST_PAGE;
    this.left = new AbortController();
    this.list = h("div.sessions");
    this.alert = h("p.note.bad", { role: "alert" });
    this.more = button("Show more", () => ((this.limit = Math.min(LIST_MAX, this.limit * 2)), this.refresh()), "link.more");
    this.filter = h("select", { "aria-label": "Status", onchange: () => this.refresh() },
      ["", "running", "parked", "idle"].map((status) => h("option", { value: status }, status || "all")));
    const creator = button("New session", () => attempt(creator, this.alert, () => this.create()), "primary");
    this.stage = h("div.stage");
    fill(document.body, h("div.console",
      h("nav", { "aria-label": "Sessions" },
        h("header", h("strong", "turnlog"), button("Sign out", () => this.leave())),
        h("div.composer", this.filter, creator), this.alert, h("div.listing", this.list, this.more)),
      this.stage));
    addEventListener("hashchange", () => this.open(), { signal: this.left.signal });
    this.timer = setInterval(() => document.hidden || this.refresh(), LIST_EVERY_MS);
    this.open();
  }

  leave(problem) {
    if (this.left.signal.aborted) return;
    this.left.abort();
    this.live?.close();
    clearInterval(this.timer);
    sessionStorage.removeItem(TOKEN_KEY);
    askForToken(problem);
  }

  async create() {
    location.hash = encodeURIComponent((await this.client.json("v1/sessions", {})).id);
  }

  open() {
    this.live?.close();
    const id = sessionInAddress();
    this.live = id ? new LiveSession(this.client, id, () => this.refresh()) : null;
    fill(this.stage, this.live?.node ?? h("p.empty", "Choose a session, or start a new one."));
    this.refresh();
  }

  async refresh() {
    try {
      const { sessions, next } = await this.client.json(`v1/sessions?limit=${this.limit}&status=${this.filter.value}`);
      fill(this.alert);
      this.more.hidden = !next || this.limit === LIST_MAX;
      this.draw(sessions);
    } catch (error) {
      fill(this.alert, error.message);
    }
  }

  draw(sessions) {
    const current = sessionInAddress().split("~")[0];
    const drawn = JSON.stringify([current, sessions]);
    if (drawn === this.drawn) return;
    this.drawn = drawn;
    const focused = this.list.contains(document.activeElement) && document.activeElement.hash;
    fill(this.list, sessions.length ? sessions.map((session) => this.row(session, session.id === current)) : h("p.empty", "No sessions."));
    [...this.list.children].find((link) => focused && link.hash === focused)?.focus();
  }

  row(session, current) {
    const state = session.approvals ? badge("needs approval", "warn") : session.status !== "idle" && badge(words(session.parked_for) || session.status, STATUS_TONES[session.status]);
    const link = sessionLink(session.id, [
      h("span.line", h("span.gist", session.title || "No input yet"), state),
      h("span.line.quiet", h("code.gist", session.id), session.cost_usd != null && money(session.cost_usd)),
    ]);
    link.ariaCurrent = current ? "page" : null;
    return link;
  }
}

const remembered = sessionStorage.getItem(TOKEN_KEY);
if (remembered) new Console(remembered);
else askForToken();
