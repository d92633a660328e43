// What the model saw: the system prompt, the tools and the blocks of one request.

const EARLIER_BLOCKS_SHOWN = 60;

class Inspector {
  constructor() {
    this.requests = []; // {event, saw, config}, in order
    this.title = h("h2", { id: "inspector-title" });
    this.body = h("div.scroll", { tabindex: 0 });
    this.earlier = button("← Earlier", () => this.show(this.at - 1), "plain");
    this.later = button("Later →", () => this.show(this.at + 1), "plain");
    const header = h("header", this.title, this.earlier, this.later, button("Close", () => this.node.close(), "plain"));
    const onclick = (event) => event.target === this.node && this.node.close();
    this.node = h("dialog.inspector", { "aria-labelledby": "inspector-title", onclick }, h("div.sheet", header, this.body));
  }

  open(request) {
    this.show(this.requests.findIndex(({ event }) => event.request === request));
    this.node.showModal();
    this.body.focus();
  }

  /** Each request is stored as a change to the last main one. */
  blocksAt(at) {
    const blocks = [];
    for (const [index, { event, saw }] of this.requests.slice(0, at + 1).entries()) {
      if (index === at || event.type === "model_requested") {
        blocks.length = saw.keep;
        for (const block of saw.add) blocks.push(block);
      }
    }
    return blocks;
  }

  show(at) {
    const { event, saw, config } = this.requests[(this.at = at)];
    const blocks = this.blocksAt(at);
    this.earlier.disabled = at === 0;
    this.later.disabled = at === this.requests.length - 1;
    fill(this.title, `What the model saw in request ${event.request}`);
    const proof = event.digest ? ["SHA-256 of the body: ", h("code", textOf(event.digest))] : "A redaction has changed this request since it was sent.";
    const kept = blocks.slice(0, saw.keep);
    fill(this.body,
      h("p.quiet", `${event.model} · ${count(blocks.length, "block")} · up to ${count(event.max_tokens, "token")} out`),
      h("p.quiet.proof", proof),
      event.type !== "side_requested" && this.prompt(config, saw.recall),
      kept.length > 0 && h("section.kept", h("h3", "As in the last step"), this.keptRows(kept)),
      h("section.new", h("h3", kept.length ? "New in this request" : "Messages"),
        paged(saw.add, (block) => this.row(block, saw.add.length <= 12))),
    );
    this.body.scrollTop = 0;
  }

  keptRows(blocks) {
    const rows = () => paged(blocks, (block) => this.row(block));
    return blocks.length <= EARLIER_BLOCKS_SHOWN ? rows() : fold("aside", h("span.label", count(blocks.length, "block")), rows);
  }

  prompt(config, recall) {
    const tools = [...(config.definitions ?? []), ...(recall && config.recall ? [config.recall] : [])];
    const names = tools.map((tool) => tool?.name).join(", ");
    return h("section.prompt",
      (config.system ?? []).map((content) => folded({ content }, "system")),
      tools.length > 0 && fold("aside", [h("span.label", count(tools.length, "tool")), h("span.gist", names)],
        () => tools.map((tool) => fold("aside", h("span.label", textOf(tool?.name)), () => excerpt(json(tool))))),
    );
  }

  row(block, open = false) {
    const kind = block.kind === "text" || block.origin === "result" ? "" : `, ${words(block.name ?? block.kind)}`;
    const node = folded(block, (ORIGINS[block.origin] ?? block.origin) + kind);
    add(node.firstChild, h("span.quiet.size", `~${brief(block.tokens)}`));
    node.open = open;
    return node;
  }
}
