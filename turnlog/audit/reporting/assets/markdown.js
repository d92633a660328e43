// Elements from the tree that markdown.py makes. Only these kinds exist, and none of them can load or follow anything.

const MARKDOWN_TAGS = new Set(["p", "ul", "ol", "blockquote", "thead", "tbody", "tr", "em", "strong", "s", "code", "hr"]);
const ALIGNMENTS = new Set(["left", "center", "right"]);

function markdownNode(node) {
  if (typeof node === "string") return node;
  const [kind, detail, ...rest] = node;
  const children = rest.map(markdownNode);
  if (/^h[1-6]$/.test(kind)) return h(`p.title.${kind}`, { role: "heading", "aria-level": Number(kind[1]) + 1 }, children);
  switch (kind) {
    case "a":
      return h("span.link", children, rest[0] !== detail && h("span.address", ` (${detail})`));
    case "img":
      return h("span.link", "Image: ", children, h("span.address", ` (${detail})`));
    case "li":
      return h("li", { value: detail || null }, children);
    case "pre":
      return h("div.code", detail && h("span.language", detail), h("pre.output", children));
    case "table":
      return h("div.wide", { tabindex: 0 }, h("table", children));
    case "th":
    case "td":
      return h(ALIGNMENTS.has(detail) ? `${kind}.${detail}` : kind, children);
    default:
      return h(MARKDOWN_TAGS.has(kind) ? kind : "span", children);
  }
}

/** What someone said: formatted if there is a tree for it, and otherwise as it was written. */
function said(text, tree) {
  return tree ? h("div.markdown", tree.map(markdownNode)) : excerpt(textOf(text), "div.prose", { lines: 60, chars: 8000 });
}
