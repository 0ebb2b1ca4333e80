// Calls one tool, says yes to every form, and prints what it saw.
// Usage: node mcp.js TOOL ARGUMENTS (URL TOKEN | COMMAND...)
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [name, given, target, ...rest] = process.argv.slice(2);
const transport = target.startsWith("http://")
  ? new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { authorization: `Bearer ${rest[0]}` } } })
  : new StdioClientTransport({ command: target, args: rest, env: process.env });

const seen = { asked: [], progress: [], faults: [] };
const client = new Client({ name: "check", version: "1" }, { capabilities: { elicitation: {} } });
client.onerror = (error) => seen.faults.push(String(error));
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  seen.asked.push(params.message);
  return { action: "accept", content: { answer: true } };
});

await client.connect(transport);
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
const onprogress = (report) => seen.progress.push(report);
seen.result = await client.callTool({ name, arguments: JSON.parse(given) }, undefined, { onprogress });
console.log(JSON.stringify(seen));
await client.close();
