// Content blocks: text, thinking, pictures and results.

const PICTURES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);
const ORIGINS = { input: "user", model: "assistant", result: "tool result" };

function picture(source) {
  if (!PICTURES.has(source?.media_type) || typeof source.data !== "string") {
    return h("p.quiet", `An image that is not in the log: ${oneLine(source, 300)}`);
  }
  return h("img", { src: `data:${source.media_type};base64,${source.data}`, alt: "An image from the session" });
}

/** A block, or a part of a tool's result, with its text exactly as it is. */
function verbatim(part) {
  if (part == null) return h("p.quiet", "Erased.");
  if (typeof part === "string") return excerpt(part);
  if (Array.isArray(part)) return part.map(verbatim);
  switch (part.type) {
    case "text":
      return excerpt(textOf(part.text));
    case "thinking":
      return part.thinking ? excerpt(textOf(part.thinking)) : h("p.quiet", "The API gave only its signature.");
    case "image":
      return picture(part.source);
    case "tool_result":
      return verbatim(part.content ?? "");
    case "tool_use":
      return excerpt(textOf(part.input));
    default:
      return excerpt(json(part));
  }
}

function gistOf(part) {
  if (part == null) return "erased";
  if (Array.isArray(part)) return gistOf(part[0] ?? "");
  if (part.type === "tool_result") return gistOf(part.content ?? "");
  const shown = part.text ?? part.thinking ?? (part.input && JSON.stringify(part.input)) ?? part.type ?? part;
  return oneLine(textOf(shown).replace(/^<notice>/, ""), 200).replace(/ ?<\/notice>$/, "");
}

/** A block in a line, which opens. */
function folded(block, label = words(block.name ?? block.kind)) {
  const summary = [h("span.label", label), h("span.gist", gistOf(block.content))];
  return fold("aside", summary, () => verbatim(block.content));
}

/** As part of a message. */
function spoken(block) {
  if (block.kind === "text" && block.content) return said(block.content.text, block.markdown);
  return block.kind === "image" ? verbatim(block.content) : folded(block);
}

function diff(text) {
  const kinds = { "+": "added", "-": "removed", " ": "same" };
  const render = (part) => {
    let was = 0, now = 0;
    return part.split("\n").map((line, index) => {
      const hunk = /^@@ -(\d+) \+(\d+) @@$/.exec(line);
      if (hunk) {
        [was, now] = [Number(hunk[1]), Number(hunk[2])];
        return index > 0 && h("div.gap", "⋯");
      }
      const number = was && (line[0] === "-" ? was : now);
      if (was) [was, now] = [was + (line[0] !== "+"), now + (line[0] !== "-")];
      return h(`div.${kinds[line[0]] ?? "same"}`, h("span.number", number), line.replace(/\r$/, ""));
    });
  };
  return excerpt(text, "div.diff", { lines: 30, chars: 6000, render });
}
