// Making elements, and wording figures. Every string that reaches the page goes through `h` or `plain`.

const SVG_TAGS = new Set(["svg", "path", "circle"]);
const CHARS_SHOWN = 2400;
const LINES_SHOWN = 14;
// Control characters, and those that hide or reorder what is shown.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

function plain(value) {
  const spelled = (char) => `\\u{${char.codePointAt(0).toString(16)}}`;
  return String(value).replaceAll("\r\n", "\n").replace(UNSEEN, spelled);
}

/** h("div.card", {title: "…", onclick: f}, ...children). A string child is text; null and false are left out. */
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) node.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (typeof value === "function") node.addEventListener(name.slice(2), value);
      else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : plain(value));
    }
  }
  return add(node, children);
}

function add(node, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child) node.append(plain(child));
  }
  return node;
}

function fill(node, ...children) {
  node.replaceChildren();
  return add(node, children);
}

const button = (label, onclick, kind = "link") => h(`button.${kind}`, { type: "button", onclick }, label);
const badge = (label, tone = "plain") => h(`span.badge.${tone}`, label);
const json = (value) => JSON.stringify(value, null, 2);
const textOf = (value) => (typeof value === "string" ? value : value == null ? "" : json(value));
const oneLine = (value, max = 160) => textOf(value).slice(0, max).replace(/\s+/g, " ").trim();
const words = (name) => String(name ?? "").replaceAll("_", " ");

/** A disclosure whose inside is made when it is first opened. */
function fold(spec, summary, make) {
  const node = h(`details.${spec}`, h("summary", summary));
  node.addEventListener("toggle", () => add(node, make()), { once: true });
  return node;
}

/** The start of a long text, and a button for the rest. */
function excerpt(text, spec = "pre.output", { lines = LINES_SHOWN, chars = CHARS_SHOWN, render = (part) => part } = {}) {
  const start = text.slice(0, chars).split("\n", lines).join("\n");
  if (start.length >= text.trimEnd().length) return h(spec, render(text.trimEnd()));
  const node = h(spec, { tabindex: -1 }, render(start));
  const more = button(`Show all ${count(text.length, "character")}`, () => {
    more.remove();
    fill(node, render(text)).focus({ preventScroll: true });
  }, "link.more");
  return [node, more];
}

/** A long list, a page at a time. */
function paged(items, render, size = 200) {
  const list = h("div.rows");
  let shown = 0;
  const more = button("", () => showMore(), "link.more");
  function showMore() {
    add(list, items.slice(shown, (shown += size)).map((item) => render(item)));
    if (shown < items.length) fill(more, `Show more: ${figure(items.length - shown)} left`);
    more.hidden = shown >= items.length;
  }
  showMore();
  return [list, more];
}

const FIGURES = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
const figure = (number) => FIGURES.format(number ?? 0);
const brief = (number) => BRIEF.format(number ?? 0);
const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const dated = (at, format = DATE) => (Math.abs(at) < 8e12 ? format.format(at * 1000) : "");
const clock = (at) => dated(at, CLOCK);
const moment = (at) => dated(at, MOMENT);
const money = (dollars) => `$${dollars.toFixed(dollars && dollars < 1 ? 4 : 2)}`;
const sum = (items, field) => (items ?? []).reduce((total, item) => total + (item[field] ?? 0), 0);

/** A plus marks a total that lacks the price of some response, or its usage. */
function cost(usages) {
  if (sum(usages, "unpriced") && !sum(usages, "nanodollars")) return "cost unknown";
  return money(sum(usages, "nanodollars") / 1e9) + (sum(usages, "unpriced") + sum(usages, "incomplete") ? "+" : "");
}

function duration(seconds = 0) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86_400)} days`;
}

const labelsText = (labels) => Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);
const labelChips = (labels) => labelsText(labels).map((label) => h("span.chip", label));

// What is kept lasts as long as the browser's tab. Storage may be full or forbidden, and the page works without it.
const keyFor = (name) => `turnlog ${location.pathname} ${name}`;

function keep(name, value) {
  try {
    sessionStorage.setItem(keyFor(name), JSON.stringify(value));
  } catch {}
}

function kept(name) {
  try {
    return JSON.parse(sessionStorage.getItem(keyFor(name)));
  } catch {
    return null;
  }
}

const sessionLink = (id, label = id) => h("a", { href: `#${encodeURIComponent(id)}` }, label);

function sessionInAddress() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return "";
  }
}
