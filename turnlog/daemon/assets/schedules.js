// A session's schedules and timed messages. Whoever may speak in the session can set and cancel them.

class Schedules {
  constructor(client, session, manages) {
    Object.assign(this, { client, manages, path: `${sessionPath(session)}/schedules`, list: h("div"), alert: alertBox() });
    this.node = h("section.schedules", h("h3", "Schedules"), this.alert, this.list, manages && fold("aside", "Set a schedule", () => this.form()));
  }

  form() {
    const zone = field("Time zone", { value: Intl.DateTimeFormat().resolvedOptions().timeZone });
    const [name, content, cron] = [field("Name"), field("Message"), field("Cron, such as 0 3 * * *")];
    return actionForm([name, content, cron, zone], "Set", () => this.change("PUT", name.value.trim(), { content: content.value, cron: cron.value, tz: zone.value.trim() }));
  }

  async change(method, name, body) {
    await this.client.json(`${this.path}/${encodeURIComponent(name)}`, body, method);
    await this.refresh();
  }

  async refresh() {
    try {
      const { schedules } = await this.client.json(this.path);
      fill(this.alert);
      showRows(this.list, schedules, (schedule) => this.row(schedule), h("p.quiet", "None."));
    } catch (error) {
      complain(this.alert, error);
    }
  }

  row({ name, text, next_at, cron, tz, by, last_session }) {
    const control = button("Cancel", () => attempt(control, this.alert, () => this.change("DELETE", name)));
    const facts = [`Next ${dated(Date.parse(next_at) / 1000)}`, cron && `${cron} (${tz})`, by];
    return h("div.entry",
      h("p.line", h("strong", name), this.manages && control), h("p", oneLine(text, 200)),
      h("p.quiet", facts.filter(Boolean).join(" · "), last_session && [" · last ran in ", sessionLink(last_session)]));
  }
}
