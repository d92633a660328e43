// What verification found, with all that has been erased.

class VerdictCard {
  /** `verify` gives a promise of a new verdict. Without it, the card has no button. */
  constructor(verify, onChange) {
    Object.assign(this, { verify, onChange, node: h("section.verdict", { "aria-live": "polite" }) });
  }

  async ask() {
    fill(this.node, h("h3", "Verifying…"));
    try {
      this.show(await this.verify());
    } catch (error) {
      this.show(null, error.message);
    }
    this.onChange();
  }

  /** A verdict says nothing of the events that came after it. */
  cover(seq) {
    if (this.later && !this.verdict.problem) fill(this.later, seq > this.verdict.seq && `${count(seq - this.verdict.seq, "later event")} not verified.`);
  }

  show(verdict, trouble = "") {
    const again = this.verify && button(verdict ? "Verify again" : "Verify now", () => this.ask());
    this.verdict = verdict;
    this.later = verdict && h("p.warn.toned");
    this.node.className = `verdict ${!verdict ? "" : verdict.problem ? "bad" : "good"}`;
    if (!verdict) return fill(this.node, h("h3", "Not verified"), trouble && h("p", trouble), again);
    fill(this.node, verdict.problem ? this.failed(verdict) : this.passed(verdict), this.later, verdict.erasures.map((erasure) => this.erased(erasure)), again);
  }

  failed({ bad_event, bad_session, problem }) {
    return [h("h3", "✕ Verification failed"), h("p", `Event ${bad_event}: ${problem}`), bad_session && h("p", "Open ", sessionLink(bad_session))];
  }

  passed({ seq, requests, subagents, unprovable, hash }) {
    return [
      h("h3", "✓ Verified"),
      h("p", `${count(seq, "event")} in an unbroken chain. ${count(requests, "request")} rebuilt to the byte.`,
        subagents > 0 && ` ${count(subagents, "subagent")} verified too.`,
        unprovable.length > 0 && ` ${figure(unprovable.length)} made unprovable by a redaction.`),
      h("code.hash", { title: "The hash of the last event" }, hash),
    ];
  }

  erased({ session, by, at, events, vouched }) {
    const what = events.length ? `erased content from ${count(events.length, "event")} of` : "deleted";
    return h("p.erasure", h("strong", by), ` ${what} ${session} on ${dated(at)}.`, !vouched && h("span.quiet", " Not checked against a checkpoint."));
  }
}
