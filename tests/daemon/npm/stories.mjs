// Runs one story with AG-UI's own client, which checks every event, and prints the messages that it ends with.
import { HttpAgent } from "@ag-ui/client";

const [story, url, token] = process.argv.slice(2);
const connect = () => new HttpAgent({ url: `${url}/v1/ag-ui`, threadId: "s", headers: { authorization: `Bearer ${token}` } });
const report = (value) => console.log(JSON.stringify(value));

function say(agent, content, subscriber) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return agent.runAgent({}, subscriber);
}

/** Tells the test when this text has arrived, so that it can let the model go on. */
function watchFor(text, then = () => report(text)) {
  let seen = false;
  return {
    onMessagesChanged({ messages }) {
      if (seen || !messages.at(-1)?.content?.includes(text)) return;
      seen = true;
      then();
    },
  };
}

const stories = {
  async withdrawn(agent) {
    await say(agent, "Hi", watchFor("false start"));
    await say(agent, "More");
  },
  async interrupts(agent) {
    await say(agent, "Hi");
    for (const payload of [{ answers: { "Which order?": "7" } }, { approved: true, editedArgs: { order: "8" } }]) {
      const [{ id, reason }] = agent.pendingInterrupts;
      report(reason);
      await agent.runAgent({ resume: [{ interruptId: id, status: "resolved", payload }] });
    }
    await agent.runAgent({ resume: [{ interruptId: agent.pendingInterrupts[0].id, status: "cancelled" }] });
  },
  async reconnect(agent) {
    await say(agent, "Hi", watchFor("One. T", () => agent.abortRun()));
    let reloaded;
    await Promise.all([
      new Promise((resolve) => (reloaded = connect().runAgent({}, watchFor("One. T", resolve)))),
      new Promise((resolve) => (agent.running = agent.runAgent({}, { onTextMessageContentEvent: () => resolve() }))),
    ]);
    report("joined");
    await Promise.all([reloaded, agent.running]);
  },
};

const agent = connect();
await stories[story](agent);
const fresh = connect();
await fresh.runAgent();
report({ streamed: agent.messages, loaded: fresh.messages });
