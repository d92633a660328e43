// A figure over the course of a session, with its boundaries marked. Point at it, or use the arrow keys and Enter.

const CHART = { width: 300, height: 84 };

class Chart {
  constructor(title, format, reveal) {
    this.format = format;
    this.points = []; // [event, value]
    this.reading = h("span.reading", { "aria-live": "polite" });
    this.scale = h("span");
    this.end = h("span");
    [this.area, this.line, this.cuts, this.cursor] = ["area", "line", "cuts", "cursor"].map((kind) => h(`path.${kind}`));
    const picture = h("svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      this.area, this.cuts, this.line, this.cursor);
    const go = () => this.chosen != null && reveal(this.points[this.chosen][0]);
    const plot = h("div.plot", {
      tabindex: 0, role: "group", "aria-label": `${title}. The arrow keys choose a point, and Enter shows it.`,
      onpointermove: (event) => this.point(event.offsetX / plot.clientWidth),
      onpointerleave: () => this.choose(null),
      onblur: () => this.choose(null),
      onclick: go,
      onkeydown: (event) => (event.key === "Enter" ? go() : this.step(event)),
    }, picture);
    this.node = h("figure.chart", h("figcaption", h("h3", title), this.reading), plot, h("div.axis", this.scale, this.end));
  }

  draw(boundaries, lastSeq, remark = "") {
    const top = this.points.reduce((most, [, value]) => Math.max(most, value), 0);
    this.lastSeq = lastSeq;
    const y = (value) => (CHART.height - (top ? (value / top) * (CHART.height - 6) : 0)).toFixed(1);
    const steps = this.points.map(([seq, value]) => `H${this.x(seq)}V${y(value)}`).join("");
    const line = `M0 ${CHART.height}${steps}H${CHART.width}`;
    this.line.setAttribute("d", line);
    this.area.setAttribute("d", `${line}V${CHART.height}Z`);
    this.cuts.setAttribute("d", boundaries.map((seq) => this.upright(seq)).join(""));
    fill(this.scale, remark || `peak ${this.format(top)}`);
    fill(this.end, boundaries.length > 0 && [h("span.key"), `${figure(boundaries.length)} ${boundaries.length === 1 ? "boundary" : "boundaries"}`]);
    this.choose(this.chosen);
  }

  x(seq) {
    return ((seq / this.lastSeq) * CHART.width).toFixed(1);
  }

  upright(seq) {
    return `M${this.x(seq)} 0V${CHART.height}`;
  }

  point(share) {
    if (this.points.length) this.choose(Math.max(0, this.points.findLastIndex(([seq]) => seq <= share * this.lastSeq)));
  }

  step(event) {
    const last = this.points.length - 1;
    const at = this.chosen ?? last;
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (to === undefined || last < 0) return;
    event.preventDefault();
    this.choose(Math.min(last, Math.max(0, to)));
  }

  choose(index) {
    this.chosen = index;
    const [seq, value] = this.points[index ?? this.points.length - 1] ?? [0, 0];
    this.cursor.setAttribute("d", index == null ? "" : this.upright(seq));
    fill(this.reading, index != null && h("span.quiet", `event ${figure(seq)} · `), this.format(value));
  }
}
