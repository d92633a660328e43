// What has been spent since some midnight, by label, model, day or session.

const PERIODS = { 0: "Today", 6: "The last 7 days", 29: "The last 30 days" };
const COST_ROWS_MAX = 200;
const priceOf = ({ cost_usd }) => (cost_usd == null ? "unknown" : money(cost_usd));
const midnight = (daysAgo = 0) => new Date(new Date().setDate(new Date().getDate() - daysAgo)).setHours(0, 0, 0, 0) / 1000;

class Costs {
  /** `labelNames` gives the names that are known to be in use. */
  constructor(client, labelNames) {
    Object.assign(this, { client, labelNames, today: h("span.today"), table: h("div.wide"), alert: alertBox() });
    const onchange = () => {
      setInAddress({ days: this.period.value, by: this.by.value });
      this.refresh();
    };
    this.period = h("select", { "aria-label": "Period", onchange }, Object.entries(PERIODS).map(([value, name]) => h("option", { value }, name)));
    this.by = h("select", { "aria-label": "Grouped by", onchange });
    this.node = h("main.screen.costs", h("h1", "Costs"), h("div.fields", this.period, this.by), this.alert, this.table);
  }

  open() {
    const [days, by] = [inAddress("days"), inAddress("by")];
    const groups = new Set([...this.labelNames().map((name) => `label:${name}`), "model", "day", "session", by].filter(Boolean));
    fill(this.by, [...groups].map((value) => h("option", { value, selected: value === by }, `By ${value.replace(":", " ").replace(/^day$/, "day (UTC)")}`)));
    this.period.value = Object.hasOwn(PERIODS, days) ? days : "0";
    this.refresh();
    return this.node;
  }

  bill(by, days) {
    return this.client.json(`v1/costs?${new URLSearchParams({ by, since: midnight(days) })}`);
  }

  showToday({ total, problems }) {
    fill(this.today, `${priceOf(total)}${problems.length && total.cost_usd != null ? "+" : ""} today`);
  }

  async refreshToday() {
    await this.bill("model", 0).then((bill) => this.showToday(bill), () => fill(this.today));
  }

  async refresh() {
    const [asked, by, days] = [(this.asked = Symbol()), this.by.value, Number(this.period.value)];
    fill(this.table, h("p.quiet", "Adding up…"));
    try {
      const bill = await this.bill(by, days);
      if (asked !== this.asked) return;
      if (!days) this.showToday(bill);
      fill(this.alert, bill.problems.length > 0 && `These totals are too low: ${count(bill.problems.length, "damaged log")} could not be read to the end.`);
      this.draw(by, bill);
    } catch (error) {
      fill(this.table);
      complain(this.alert, error);
    }
  }

  draw(by, { rows, total }) {
    const ordered = Object.entries(rows).sort(([, one], [, other]) => (by === "day" ? 0 : other.cost_usd - one.cost_usd));
    const row = (name, spent) => h("tr", h("td", name),
      [priceOf(spent), brief(spent.input_tokens + spent.cache_write_tokens), brief(spent.cache_read_tokens), brief(spent.output_tokens)].map((text) => h("td.right", text)));
    const named = (key) => (by === "session" ? sessionLink(key) : key || h("span.quiet", "without this label"));
    fill(this.table,
      h("table", h("thead", h("tr", h("th", by.replace("label:", "")), ["Cost", "Tokens in", "Cached", "Out"].map((name) => h("th.right", name)))),
        h("tbody", ordered.slice(0, COST_ROWS_MAX).map(([key, spent]) => row(named(key), spent))), h("tfoot", row("Total", total))),
      ordered.length > COST_ROWS_MAX && h("p.quiet", `The dearest ${COST_ROWS_MAX} of ${figure(ordered.length)} are shown. The total covers them all.`));
  }
}
