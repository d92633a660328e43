// `node stories.mjs NAME TURNLOG` runs one story and prints what it saw as JSON, for the Python tests to judge.
import { randomUUID } from "node:crypto";
import { on, EventEmitter } from "node:events";
import { readFileSync } from "node:fs";
import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";

const [name, pathToClaudeCodeExecutable] = process.argv.slice(2);
const base = { pathToClaudeCodeExecutable, stderr: (text) => process.stderr.write(text) };

const add = tool("add", "Add two numbers", { a: z.number(), b: z.number() }, async ({ a, b }) => ({
  content: [{ type: "text", text: String(a + b) }],
}));
const calculator = (name) => createSdkMcpServer({ name, tools: [add] });

// Returns a query that stays open, and a function that takes it through one turn.
function converse(options) {
  const prompts = new EventEmitter();
  const sent = on(prompts, "prompt");
  async function* prompt() {
    for await (const [message] of sent) yield message;
  }
  const session = query({ prompt: prompt(), options: { ...base, ...options } });
  async function turn(content, fields = {}) {
    prompts.emit("prompt", { type: "user", message: { role: "user", content }, parent_tool_use_id: null, ...fields });
    const messages = [];
    while (messages.at(-1)?.type !== "result") messages.push((await session.next()).value);
    return messages;
  }
  return [session, turn];
}

const stories = {
  async plain() {
    const first = await Array.fromAsync(query({ prompt: "hi", options: base }));
    const options = { ...base, resume: first[0].session_id };
    return { first, second: await Array.fromAsync(query({ prompt: "/cost", options })) };
  },

  async options() {
    const guard = async (input) => ({
      hookSpecificOutput: { hookEventName: "PreToolUse", permissionDecision: input.tool_input.a === 13 ? "deny" : "allow" },
    });
    const options = {
      ...base,
      debug: true,
      permissionMode: "auto",
      systemPrompt: ["Be exact.", "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__", "Be brief."],
      settings: { model: "haiku" },
      settingsDelivery: "initialize",
      mcpServers: { calc: calculator("calc") },
      agents: { adder: { description: "Adds.", prompt: "You add.", background: false } },
      hooks: { PreToolUse: [{ matcher: "mcp__calc__add", hooks: [guard], onFailure: "block" }], Setup: [{ hooks: [guard] }] },
      outputFormat: { type: "json_schema", schema: { type: "object", required: ["sum"] } },
    };
    const session = query({ prompt: "add", options });
    return { agents: await session.supportedAgents(), messages: await Array.fromAsync(session) };
  },

  async controls() {
    const asked = [];
    const canUseTool = async (tool, input) => (asked.push(tool), { behavior: "allow", updatedInput: input });
    const [session, turn] = converse({ canUseTool, enableFileCheckpointing: true });
    const seen = { asked, models: await session.supportedModels() };
    const uuid = randomUUID();
    seen.edit = await turn("edit the note", { uuid, origin: { kind: "human" } });
    seen.dryRun = await session.rewindFiles(uuid, { dryRun: true });
    seen.note = readFileSync("note.txt", "utf8");
    await session.rewindFiles(uuid);
    seen.added = await session.setMcpServers({ late: calculator("late"), broken: { command: "/no/such/program" } });
    await session.applyFlagSettings({ model: "opus", effortLevel: "low", permissions: { allow: ["mcp__late"] } });
    seen.add = await turn("add");
    seen.removed = await session.setMcpServers({});
    seen.status = await session.mcpServerStatus();
    seen.clear = await turn("/clear");
    session.close();
    return seen;
  },

  async questions() {
    const asked = [];
    async function canUseTool(tool, input) {
      asked.push(tool);
      if (tool === "AskUserQuestion") return { behavior: "allow", updatedInput: { ...input, answers: { "Which colour?": "Teal" } } };
      return { behavior: "allow", updatedPermissions: [{ type: "setMode", mode: "acceptEdits", destination: "session" }] };
    }
    const onElicitation = async ({ message }) => (asked.push(message), { action: "accept", content: { city: "Oslo" } });
    const mcpServers = JSON.parse(process.env.SERVERS);
    const options = { ...base, canUseTool, onElicitation, mcpServers, allowedTools: ["mcp__shop"], permissionMode: "plan" };
    await Array.fromAsync(query({ prompt: "paint", options }));
    return { asked };
  },

  async provider() {
    const { generateText, Output, streamText } = await import("ai");
    const { claudeCode } = await import("ai-sdk-provider-claude-code");
    const model = claudeCode("haiku", { ...base, allowedTools: ["Bash"] });
    const generated = await generateText({ model, prompt: "hi" });
    const parts = await Array.fromAsync(streamText({ model, prompt: "run it" }).fullStream);
    const output = Output.object({ schema: z.object({ sum: z.number() }) });
    const structured = await generateText({ model, prompt: "add", output });
    return { text: generated.text, usage: generated.usage, parts, output: structured.output };
  },
};

console.log(JSON.stringify(await stories[name]()));
