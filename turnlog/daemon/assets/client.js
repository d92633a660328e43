// The daemon's routes, from its page. Addresses are relative, so that the page works under any mount.

class Unauthorized extends Error {}

const ROOT = location.pathname.replace(/\/?$/, "/");
const sessionPath = (id) => `v1/sessions/${encodeURIComponent(id)}`;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const randomId = (bytes) => Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");

class Client {
  constructor(token, onRefused) {
    this.token = token;
    this.onRefused = onRefused;
  }

  async request(path, { body, signal } = {}) {
    const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
    const options = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal };
    const response = await fetch(location.origin + ROOT + path, options);
    if (response.status === 401) {
      this.onRefused();
      throw new Unauthorized("The daemon did not accept that token.");
    }
    if (response.ok) return response;
    const failure = await response.json().catch(() => null);
    throw Object.assign(new Error(failure?.error?.message ?? `HTTP ${response.status}`), { status: response.status });
  }

  async json(path, body) {
    return (await this.request(path, { body })).json();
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
