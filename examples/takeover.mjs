// Follows a run, takes it over, runs a command, releases it, and approves what the agent asks next.
// It needs only the `nats` package: node takeover.mjs NATS_URL CONVERSATION COMMAND
import { randomUUID } from "node:crypto";
import { connect } from "nats";

const [url, conversation, command] = process.argv.slice(2);
const { host, username, password } = new URL(url);
const nats = await connect({ servers: host, user: username, pass: password });
const jetstream = nats.jetstream();
const log = `handrail.default.${conversation}`;
const by = "takeover.mjs";

async function whyVoid(seq) {
  const query = JSON.stringify({ conversation, seq });
  const reply = await nats.request("handrail_query.default.receipt", query, { timeout: 60_000 });
  const { answer, error } = reply.json();
  if (error) throw new Error(error);
  return answer.void;
}

async function publish(kind, payload) {
  const body = JSON.stringify({ schema_version: 1, idempotency_key: randomUUID(), payload });
  const refusal = await whyVoid((await jetstream.publish(`${log}.user.${kind}`, body)).seq);
  console.log(kind, refusal ?? "counted");
  return refusal;
}

const consumer = await jetstream.consumers.get("HANDRAIL", { filterSubjects: `${log}.*.*` });
const subscription = await consumer.consume();
const messages = subscription[Symbol.asyncIterator]();

async function next(kind, wanted = () => true) {
  for (;;) {
    const { value: message } = await messages.next();
    if (message.subject !== `${log}.${kind}` || (await whyVoid(message.seq))) continue;
    if (wanted(message.json().payload)) return message.json().payload;
  }
}

await next("runtime.started");
const refusal = await publish("takeover", { by, interrupt: true });
if (refusal) throw new Error(refusal);
const action = { by, action_id: randomUUID(), tool: "terminal", arguments: { command } };
while (await publish("action", action)) await next("runtime.observation");
console.log((await next("runtime.observation", (r) => r.action_id === action.action_id)).output);
await publish("release", { by, note: "Carry on." });
const { action_id } = await next("security.verdict", (verdict) => verdict.decision === "ask");
await publish("approval", { action_id, approved: true, by });
subscription.stop();
await messages.return();
await nats.close();
