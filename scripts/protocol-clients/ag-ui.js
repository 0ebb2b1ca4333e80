// Holds one conversation, and prints each request's events and the messages at the end.
// Usage: node ag-ui.js URL TOKEN STEPS, where a step is {say, reply}: a message, a reply to every interrupt, or both.
import { HttpAgent, verifyEvents } from "@ag-ui/client";

class Verified extends HttpAgent {
  run(input) {
    return super.run(input).pipe(verifyEvents());
  }
}

const [url, token, steps] = process.argv.slice(2);
const agent = new Verified({ url, headers: { authorization: `Bearer ${token}` } });
const runs = [];
for (const { say, reply } of JSON.parse(steps)) {
  if (say) agent.addMessage({ id: `user-${runs.length}`, role: "user", content: say });
  const resume = reply && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...reply }));
  const events = [];
  await agent.runAgent({ resume }, { onEvent: ({ event }) => void events.push(event) });
  runs.push(events);
}
console.log(JSON.stringify({ runs, messages: agent.messages }));
