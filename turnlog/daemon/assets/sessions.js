// The list of sessions. Its filters are in the address, so a reload or a link keeps them.

const LIST_PAGE = 50;
const LIST_MAX = 1000;
const TYPING_MS = 250;
const SHOWN = { "": "All", waiting: "Waiting", failed: "Failed", unknown: "Outcome unknown", damaged: "Damaged", running: "Running", parked: "Parked", idle: "Idle" };
const SHORT_DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

const inAddress = (name) => new URLSearchParams(location.search).get(name) ?? "";

function setInAddress(values) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(values)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
}

class SessionList {
  constructor(client) {
    Object.assign(this, { client, limit: LIST_PAGE, sessions: [], labels: new Set(), list: h("div.sessions"), alert: alertBox() });
    this.known = h("datalist", { id: "labels" });
    this.filters = {
      search: field("Search", { type: "search", required: false }),
      show: h("select", { "aria-label": "Show" }, Object.entries(SHOWN).map(([value, name]) => h("option", { value }, name))),
      label: field("Label, as NAME=VALUE", { type: "search", list: "labels", required: false }),
      from: h("input", { type: "date" }),
      to: h("input", { type: "date" }),
    };
    for (const [name, control] of Object.entries(this.filters)) {
      control.value = inAddress(name);
      for (const kind of ["input", "change"]) control.addEventListener(kind, () => control.value !== inAddress(name) && this.filter());
    }
    const { search, show, label, from, to } = this.filters;
    const open = Boolean(label.value || from.value || to.value);
    const rest = h("details.aside", { open }, h("summary", "Label and dates"), h("div.filters", label, this.known, h("label", "From", from), h("label", "To", to)));
    this.more = button("Show more", () => ((this.limit = Math.min(LIST_MAX, this.limit * 2)), this.refresh()), "link.more");
    this.found = h("span.quiet", { role: "status" });
    this.clearer = button("Clear the filters", () => (Object.values(this.filters).forEach((control) => (control.value = "")), this.filter()));
    this.node = h("div.finder", h("div.composer", search, show), rest, h("p.line.found", this.found, this.clearer), this.alert, h("div.listing", this.list, this.more));
  }

  get labelNames() {
    return [...new Set([...this.labels].map((label) => label.split("=")[0]))].sort();
  }

  filter() {
    setInAddress(Object.fromEntries(Object.entries(this.filters).map(([name, control]) => [name, control.value])));
    this.limit = LIST_PAGE;
    clearTimeout(this.typing);
    this.typing = setTimeout(() => this.refresh(), TYPING_MS);
  }

  query() {
    const { search, show, label, from, to } = this.filters;
    const query = new URLSearchParams({ search: search.value.trim(), [Object.hasOwn(STATUS_TONES, show.value) ? "status" : "mark"]: show.value });
    if (label.value.trim()) query.set("label", label.value.trim());
    if (from.value) query.set("since", Date.parse(`${from.value}T00:00`) / 1000);
    if (to.value) query.set("until", Date.parse(`${to.value}T24:00`) / 1000);
    return query;
  }

  /** A search reads whole logs, so it is not repeated on a timer. Nor is a reading that is under way. */
  async poll() {
    if (!this.reading && !(this.filters.search.value.trim() && this.complete)) await this.refresh();
  }

  async refresh() {
    const [asked, query, found] = [(this.reading = Symbol()), this.query(), new Map()];
    this.complete = false;
    this.clearer.hidden = !Object.values(this.filters).some((control) => control.value);
    try {
      for (let cursor = ""; !this.complete; ) {
        const page = await this.client.json(`v1/sessions?${query}&limit=${this.limit - found.size}&cursor=${encodeURIComponent(cursor)}`);
        if (asked !== this.reading) return;
        for (const session of page.sessions) found.set(session.id, session);
        cursor = page.next;
        this.complete = !cursor || found.size >= this.limit;
        this.more.hidden = !cursor || !this.complete || this.limit === LIST_MAX;
        fill(this.found, !this.complete ? `Looking further… ${figure(found.size)} so far` : `${cursor ? "The newest " : ""}${count(found.size, "session")}`);
        if (this.complete || query.toString() !== this.drawnFor) this.draw([...found.values()]);
      }
      this.drawnFor = query.toString();
      fill(this.alert);
    } catch (error) {
      if (asked !== this.reading || error instanceof Unreachable) return;
      complain(this.alert, error);
      fill(this.found);
      this.draw([]);
    } finally {
      if (asked === this.reading) this.reading = null;
    }
  }

  draw(sessions = this.sessions) {
    const current = sessionInAddress().split("~")[0];
    this.sessions = sessions;
    const known = this.labels.size;
    for (const label of sessions.flatMap(({ labels }) => labelsText(labels))) this.labels.add(label);
    if (this.labels.size > known) fill(this.known, [...this.labels].sort().map((value) => h("option", { value })));
    const focused = this.list.contains(document.activeElement) && document.activeElement.hash;
    showRows(this.list, sessions.map((session) => [session, session.id === current]), (item) => this.row(...item));
    [...this.list.children].find((link) => focused && link.hash === focused)?.focus({ preventScroll: true });
  }

  marks({ damage, failed, unknown, approvals, status, parked_for, wake_at }) {
    if (damage) return [badge("damaged", "bad")];
    const doing = approvals ? badge("waiting", "warn") : status !== "idle" && badge(words(parked_for) || status, STATUS_TONES[status]);
    return [failed && badge("failed", "bad"), unknown > 0 && badge("outcome unknown", "warn"), doing, status === "idle" && wake_at && badge("scheduled")];
  }

  row(session, current) {
    const { id, title, match, labels, updated_at, cost_usd, damage } = session;
    const link = sessionLink(id, [
      h("span.line", h("span.gist", title || (damage ? "A damaged log" : "No input yet")), this.marks(session)),
      match && h("span.match.quiet", match),
      h("span.line.quiet", h("code.gist", id), h("span", dated(updated_at, new Date(updated_at * 1000).getFullYear() === new Date().getFullYear() ? SHORT_DATE : DATE)), !damage && cost_usd != null && h("span", money(cost_usd))),
      h("span.line.quiet", h("span.gist", labelsText(labels).join(" · "))),
    ]);
    link.ariaCurrent = current ? "page" : null;
    return link;
  }
}
