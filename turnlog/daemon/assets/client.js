// The daemon's routes, from its page. Addresses are relative, so that the page works under any mount.

class Unauthorized extends Error {}
class Unreachable extends Error {}

const ROOT = location.pathname.replace(/\/?$/, "/");
const sessionPath = (id) => `v1/sessions/${encodeURIComponent(id)}`;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const randomId = (bytes) => Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Does `work`, with `control` disabled meanwhile and any failure shown in `alert`. */
async function attempt(control, alert, work) {
  control.disabled = true;
  fill(alert);
  try {
    await work();
  } catch (error) {
    complain(alert, error);
  } finally {
    control.disabled = false;
  }
}

const alertBox = () => h("p.note.bad", { role: "alert" });

/** The page removes what is marked as unreachable once the daemon is back. */
function complain(alert, error) {
  fill(alert, h(error instanceof Unreachable ? "span.unreachable" : "span", error.message));
}

/** A form that does `work` when it is sent. */
function actionForm(fields, label, work) {
  const [alert, sender] = [alertBox(), h("button.plain", label)];
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(sender, alert, async () => (await work(), form.reset()));
  };
  const form = h("form.fields", { onsubmit }, fields, sender, alert);
  return form;
}

/** Shows a row for each item. An unchanged item keeps its element, so that a refresh cannot swallow a click on it. */
function showRows(list, items, make, none) {
  const old = list.rowsByItem ?? new Map();
  const keys = items.map((item) => JSON.stringify(item));
  if (list.rowsByItem && keys.join() === [...old.keys()].join()) return;
  list.rowsByItem = new Map(keys.map((key, at) => [key, old.get(key) ?? make(items[at])]));
  fill(list, items.length ? [...list.rowsByItem.values()] : none);
}

const field = (label, more = {}) => h("input", { "aria-label": label, placeholder: label, required: true, ...more });

class Client {
  /** `onReach` hears whether the daemon answers, each time that changes. */
  constructor(token, onRefused, onReach) {
    Object.assign(this, { token, onRefused, onReach, reached: true });
  }

  /** Whether the viewer has one of these roles. The daemon checks for itself: this only decides what is offered. */
  is(...roles) {
    return ["admin", ...roles].some((role) => this.me.roles.includes(role));
  }

  get seesWholeStore() {
    return this.is("auditor") && !labelsText(this.me.labels).length;
  }

  speaksIn(labels) {
    return this.is() || (this.is("user") && labels["turnlog/owner"] === this.me.name);
  }

  reach(reached) {
    if (reached !== this.reached) this.onReach((this.reached = reached));
    return new Unreachable("The daemon did not answer.");
  }

  async request(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
    const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
    const response = await fetch(location.origin + ROOT + path, { method, headers, body: body && JSON.stringify(body), signal }).catch((error) => {
      throw error.name === "AbortError" ? error : this.reach(false);
    });
    const failure = response.ok ? null : (await response.json().catch(() => null))?.error;
    if (failure?.type === "stopping" || (response.status > 500 && !failure)) throw this.reach(false); // the latter is a proxy's
    this.reach(true);
    if (response.status === 401) {
      this.onRefused();
      throw new Unauthorized("The daemon did not accept that token.");
    }
    if (response.ok) return response;
    throw Object.assign(new Error(failure?.message ?? `HTTP ${response.status}`), { status: response.status });
  }

  async json(path, body, method) {
    return (await this.request(path, { body, method })).json();
  }

  /** Yields the frames of each chunk as [kind, data]. EventSource cannot send a token in a header. */
  async *frames(path, signal) {
    const reader = (await this.request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const complete = chunk.value.includes("\n");
      rest += chunk.value;
      if (!complete) continue;
      const frames = rest.split("\n\n");
      rest = frames.pop();
      yield frames.map((frame) => {
        const found = /^(?:id: \d+\n)?event: (\w+)\ndata: /.exec(frame);
        return found ? [found[1], JSON.parse(frame.slice(found[0].length))] : [frame.slice(1).trim()];
      });
    }
  }
}
