// The official JavaScript client's cases. They run twice, with a restart of the server between.
import assert from "node:assert/strict";
import { connect, createInbox, headers } from "@nats-io/transport-node";

const { host, username: token } = new URL(process.argv[2]);
const options = { servers: host, token, maxReconnectAttempts: -1, reconnectTimeWait: 50 };
const patience = { timeout: 60_000 };
const [ada, bob] = [await connect(options), await connect({ ...options, noEcho: true })];

// These outlive the restart.
ada.subscribe("double", { callback: (_, m) => m.respond(JSON.stringify(2 * m.json())) });
const jobs = [[], []];
[ada, ada].forEach((client, worker) =>
  client.subscribe("jobs", { queue: "workers", callback: (_, m) => jobs[worker].push(m.json()) }),
);

async function all(subscription) {
  const messages = [];
  for await (const message of subscription) messages.push(message);
  return messages;
}

const cases = {
  async publishes() {
    const events = ada.subscribe("a.>", { max: 2 });
    await ada.flush();
    const trace = headers();
    trace.set("traceparent", "00-1");
    bob.publish("a.b", "héllo", { headers: trace });
    bob.publish("a.b.c", new Uint8Array([0, 255]));
    const [text, bytes] = await all(events);
    assert.deepEqual([text.string(), text.headers.get("traceparent")], ["héllo", "00-1"]);
    assert.deepEqual([bytes.subject, ...bytes.data], ["a.b.c", 0, 255]);
  },
  async group() {
    const numbers = [...Array(100).keys()];
    for (const number of numbers) bob.publish("jobs", JSON.stringify(number));
    await bob.flush();
    await ada.flush();
    const shares = jobs.map((share) => share.splice(0));
    assert.ok(shares.every((share) => share.length));
    assert.deepEqual(
      shares.flat().sort((a, b) => a - b),
      numbers,
    );
  },
  async requests() {
    assert.equal((await bob.request("double", "21", patience)).json(), 42);
    assert.equal((await bob.request("double", "4", { ...patience, noMux: true })).json(), 8);
  },
  async noResponders() {
    await assert.rejects(bob.request("nobody", "", patience), (error) => error.isNoResponders());
  },
  async count() {
    const subject = createInbox();
    const events = ada.subscribe(subject, { max: 3 });
    for (const text of "abcde") ada.publish(subject, text);
    assert.equal((await all(events)).map((m) => m.string()).join(""), "abc");
  },
  async noEcho() {
    const events = bob.subscribe("echo", { max: 1 });
    bob.publish("echo", "own");
    await bob.flush();
    ada.publish("echo", "other");
    assert.equal((await all(events))[0].string(), "other");
  },
};

async function run() {
  await ada.flush();
  for (const check of Object.values(cases)) await check();
  await Promise.all([ada.flush(), bob.flush()]);
  console.log(JSON.stringify(Object.keys(cases)));
}

async function reconnected(client) {
  for await (const status of client.status()) if (status.type === "reconnect") return;
}

const back = Promise.all([ada, bob].map(reconnected));
await run();
await back;
await run();
await Promise.all([ada.drain(), bob.drain()]);
