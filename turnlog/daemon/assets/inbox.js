// All that waits in any session, the oldest first.

const INBOX_SESSIONS_MAX = 1000;

class Inbox {
  constructor(client, onAnswer) {
    this.client = client;
    this.count = h("span.count");
    this.summary = h("p.quiet");
    this.alert = alertBox();
    this.cards = new Cards(client, onAnswer, { linked: true });
    this.sweeper = button("Clear those that no longer wait", () => this.open());
    this.node = h("main.screen.inbox", h("h1", "Inbox"), h("div.line", this.summary, this.sweeper), this.alert, this.cards.node);
  }

  open() {
    this.cards.sweep();
    this.sweeper.hidden = true;
    return this.node;
  }

  async refresh() {
    const asked = (this.asked = Symbol());
    try {
      const { approvals, next } = await this.client.json(`v1/approvals?limit=${INBOX_SESSIONS_MAX}`);
      if (asked !== this.asked) return;
      approvals.sort((one, other) => one.since - other.since);
      const total = figure(approvals.length) + (next ? "+" : "");
      const yours = approvals.filter((one) => !one.cannot_answer).length;
      fill(this.alert);
      fill(this.count, approvals.length > 0 && total);
      fill(this.summary, approvals.length ? `${total} waiting, ${next ? "and older ones are not shown" : `the oldest for ${age(approvals[0].since)}`}. You can answer ${figure(yours)}.` : "Nothing is waiting.");
      this.cards.show(approvals);
      this.sweeper.hidden = !this.cards.node.querySelector(".settled");
    } catch (error) {
      complain(this.alert, error);
    }
  }
}
