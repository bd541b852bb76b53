// Run by tests/server/test_javascript.py, which starts the server.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Agent, MemorySession, protocol, run, setTracingDisabled, tool } from "@openai/agents";
import { ScriptedModel, assistantMessage, functionCall } from "@openai/agents/testing";
import { TurnlogSession } from "turnlog";
import { z } from "zod";

setTracingDisabled(true);

const { TURNLOG_URL: url, TURNLOG_TOKEN: token } = process.env;
const open = (sessionId, options) => new TurnlogSession({ url, token, sessionId, ...options });
const said = (...texts) => texts.map((content) => ({ type: "message", role: "user", content }));
const plain = (value) => JSON.parse(JSON.stringify(value));
const summary = { role: "system", content: "summary" };
const compactor = async () => ({ items: [summary], usage: { inputTokens: 90, outputTokens: 10 } });

function supportAgent(needsApproval = false) {
  const track = tool({
    name: "track",
    description: "Finds a parcel",
    parameters: z.object({ order: z.string() }),
    needsApproval,
    execute: ({ order }) => `${order} is in Leeds`,
  });
  const answers = ["1", "2", "3"].map((text) => [assistantMessage(text)]);
  const model = new ScriptedModel([[functionCall("track", { order: "7" }, { callId: "c1" })], ...answers]);
  return new Agent({ name: "Support", model, tools: [track] });
}

test("a conversation with a tool call and a compaction", async () => {
  const agent = supportAgent();
  const session = open("tickets/../981 ?&#é", { compactor, trigger: 4, actor: "customer-7" });
  await run(agent, "Where is it?", { session });
  assert.equal((await session.getItems()).length, 4);
  const result = await run(agent, "Thanks", { session });
  assert.equal(result.state.usage.totalTokens, 100);
  await run(agent, "Bye", { session });
  assert.deepEqual(plain(agent.model.calls.at(-1).request.input), [summary, ...said("Bye")]);
});

test("the model receives what it does with MemorySession, across an approval", async () => {
  const inputs = [];
  for (const session of [new MemorySession(), open("approval")]) {
    const agent = supportAgent(true);
    const paused = await run(agent, "Where is it?", { session });
    paused.state.approve(paused.interruptions[0]);
    await run(agent, paused.state, { session });
    await run(agent, "Thanks", { session });
    inputs.push(plain(agent.model.calls.map((call) => call.request.input)));
  }
  assert.equal(inputs[0].at(-1).length, 5);
  assert.deepEqual(inputs[1], inputs[0]);
});

test("a destroyed summary reaches the model and the compactor as a valid item", async () => {
  let summarised;
  const session = open("destroyed summary", {
    compactor: (items) => ((summarised = items), compactor()),
    trigger: 2,
  });
  assert.deepEqual(await session.getItems(), [{ role: "assistant", content: "[redacted]" }]);
  const model = new ScriptedModel([[assistantMessage("1")]]);
  await run(new Agent({ name: "Support", model }), "Hello", { session });
  for (const [first] of [model.calls[0].request.input, summarised]) {
    assert.deepEqual(protocol.ModelItem.parse(first).content, [{ type: "output_text", text: "[redacted]" }]);
  }
  assert.deepEqual(await session.getItems(), [summary]);
});

test("paging, popping and clearing", async () => {
  const session = open("list");
  await session.addItems(said("a", "b", "c"));
  assert.deepEqual(await session.getItems(1, 1), said("b"));
  assert.deepEqual([await session.popItem()], said("c"));
  await session.replaceHistoryWithCompaction([summary]);
  assert.deepEqual(await session.getItems(), [summary]);
  await session.clearSession();
  assert.equal(await session.popItem(), undefined);
  await assert.rejects(session.addItems([{ data: new Uint8Array(1) }]), { code: "invalid_item" });
});

test("a write whose answer is lost lands once", async () => {
  let calls = 0;
  const losing = async (...args) => {
    const response = await fetch(...args);
    if (++calls % 2) throw new TypeError("connection reset");
    return response;
  };
  const session = open("retries", { fetch: losing });
  await session.addItems(said("a", "b"));
  assert.deepEqual([await session.popItem()], said("b"));
  assert.deepEqual(await session.getItems(), said("a"));
  assert.equal(calls, 8);
});

test("transactions are atomic and can be repeated", async () => {
  const session = open("transactions");
  const apply = (operationId, transaction) => session.applyHistoryTransaction({ operationId, transaction });
  const replace = { type: "replace_suffix", expectedSuffix: said("b"), replacement: said("c") };
  for (const _ of [1, 2]) {
    await apply("1", { type: "append_items", items: said("a", "b") });
    await apply("2", replace);
  }
  await assert.rejects(apply("3", replace), { code: "conflict", status: 409 });
  await assert.rejects(apply("2", { ...replace, expectedSuffix: said("c") }), { code: "conflict" });
  for (const [id, empty] of [["4", { type: "append_items", items: [] }], ["5", { ...replace, expectedSuffix: [], replacement: [] }]]) {
    await apply(id, empty);
    await apply(id, empty);
    await assert.rejects(apply(id, { type: "append_items", items: said("d") }), { code: "conflict" });
    await assert.rejects(apply("1", empty), { code: "conflict" });
  }
  assert.deepEqual(await session.getItems(), said("a", "c"));
});

test("compaction keeps what arrives meanwhile, and yields to a removal", async () => {
  const other = open("race");
  const during = (act) => open("race", { compactor: () => act().then(compactor) });
  await other.addItems(said("a"));
  await during(() => other.addItems(said("b"))).runCompaction({ force: true });
  await assert.rejects(during(() => other.popItem()).runCompaction({ force: true }), { code: "conflict" });
  assert.deepEqual(await other.getItems(), [summary]);
});

test("what a filter hid does not go to the compactor", async () => {
  const session = open("filtered", { compactor, trigger: 1 });
  await session.addItems(said("SECRET"));
  await run(supportAgent(), "Hi", { session, sessionInputCallback: (_history, fresh) => fresh });
  assert.deepEqual((await session.getItems())[0], said("SECRET")[0]);
});

test("a file that a filter changed does not go to the compactor", async () => {
  const sent = [];
  const session = open("file", { compactor: (items) => sent.push(items) && compactor(), trigger: 1 });
  const message = (data) => ({ role: "user", content: [{ type: "input_file", file: `data:text/plain;base64,${data}` }] });
  const callModelInputFilter = ({ modelData }) => ({ input: [message("AAAA"), ...modelData.input.slice(1)] });
  await session.addItems([message("SECRET00")]);
  await run(supportAgent(), "Hi", { session, callModelInputFilter });
  assert.equal(sent.length, 1);
  assert.doesNotMatch(JSON.stringify(sent), /SECRET/);
});

test("a call that was never approved stays, and blocks no later compaction", async () => {
  const session = open("ignored", { compactor, trigger: 2 });
  await session.addItems([...said("Refund it"), functionCall("refund", {}, { callId: "waiting" })]);
  await run(supportAgent(), "Never mind", { session });
  const [, call, ...rest] = await session.getItems();
  assert.deepEqual([call.callId, rest], ["waiting", [summary]]);
});

test("abandoned approvals leave one summary, and a late result stays with its call", async () => {
  const covered = [];
  const summarize = (items) => covered.push(...items) && { items: [assistantMessage("So far.")] };
  const session = open("abandoned", { compactor: summarize, trigger: 2 });
  const outline = async () => (await session.getItems()).map((item) => item.callId ?? item.role);
  const talk = async () => {
    const model = new ScriptedModel(["1", "2"].map((text) => [assistantMessage(text)]));
    for (const text of ["a", "b"]) await run(new Agent({ name: "Support", model }), text, { session });
  };
  await talk();
  for (const callId of ["first", "second"]) {
    await session.addItems([...said("Refund it"), functionCall("refund", {}, { callId })]);
    await talk();
  }
  assert.deepEqual(await outline(), ["user", "first", "user", "second", "assistant"]);
  await session.addItems([{ type: "function_call_result", callId: "first", name: "refund", status: "completed", output: "Done" }]);
  await talk();
  assert.deepEqual(await outline(), ["user", "second", "assistant"]);
  assert.deepEqual(covered.filter((item) => item.callId).map((item) => item.type), ["function_call", "function_call_result"]);
});

test("a call stays with its result in any provider's shape", async () => {
  const pairs = [
    [{ role: "assistant", tool_calls: [{ id: "1" }] }, { role: "tool", tool_call_id: "1" }],
    [{ role: "assistant", content: [{ type: "tool_use", id: "1" }] }, { role: "user", content: [{ type: "tool_result", tool_use_id: "1" }] }],
    [{ role: "assistant", content: [{ toolUse: { toolUseId: "1" } }] }, { role: "user", content: [{ toolResult: { toolUseId: "1" } }] }],
    [{ role: "model", parts: [{ functionCall: { name: "f" } }] }, { role: "user", parts: [{ functionResponse: { name: "f" } }] }],
  ];
  for (const [index, [call, result]] of pairs.entries()) {
    const session = open(`shape ${index}`, { compactor });
    const waiting = [...said("b"), call, result, call];
    await session.addItems([...said("a"), call, result, ...waiting]);
    await session.runCompaction({ force: true });
    assert.deepEqual(await session.getItems(), [summary, ...waiting]);
  }
});

test("the runner's own compaction keeps what was appended after it read", async () => {
  const session = open("replaced");
  await session.addItems(said("a"));
  await session.getItems();
  await open("replaced").addItems(said("b"));
  await session.replaceHistoryWithCompaction([summary]);
  assert.deepEqual(await session.getItems(), [summary, ...said("b")]);
});

test("a subject is checked", async () => {
  await open("theirs", { subject: "customer-7" }).addItems(said("a"));
  await assert.rejects(open("theirs", { subject: "customer-8" }).getItems(), { code: "wrong_subject" });
  assert.throws(() => open("theirs", { subject: 7 }), TypeError);
  assert.deepEqual(await open("theirs").getItems(), said("a"));
});

const everyCall = [
  (session) => session.addItems(said("b", "c")),
  (session) => session.getItems(),
  (session) => session.transcript(),
  (session) => session.annotate(0, "thumbs", "up"),
  (session) => session.annotations(),
  (session) => session.rewind(0, { keep: true }),
  (session) => session.describe({ update: { title: "A" } }),
  (session) => session.applyHistoryTransaction({ operationId: "1", transaction: { type: "append_items", items: said("d") } }),
  (session) => session.applyHistoryTransaction({ operationId: "2", transaction: { type: "append_items", items: [] } }),
  (session) => session.runCompaction({ force: true }),
  (session) => session.replaceHistoryWithCompaction([summary]),
  (session) => session.popItem(),
  (session) => session.clearSession(),
];

test("a subject that is null or undefined opens only a session that has none", async () => {
  await open("hers", { subject: "customer-7" }).addItems(said("a"));
  for (const subject of [null, undefined]) {
    for (const call of everyCall) {
      await assert.rejects(call(open("hers", { subject, compactor })), { code: "wrong_subject" });
      await call(open(`nobody's ${subject}`, { subject, compactor }));
    }
    await assert.rejects(open(`nobody's ${subject}`, { subject: "" }).getItems(), { code: "wrong_subject" });
    await assert.rejects(open("hers").describe({ subject }), TypeError);
  }
  await assert.rejects(open("hers", { subject: "" }).getItems(), { code: "wrong_subject" });
  assert.deepEqual(await open("hers").getItems(), said("a"));
});

test("a server that ignores what it does not know opens nothing for a missing subject", async () => {
  await open("his", { subject: "customer-7" }).addItems(said("a"));
  const ignoring = (address, options) => fetch(address.replace("session_without_subject", "unknown"), options);
  for (const call of everyCall) {
    await assert.rejects(call(open("his", { subject: null, compactor, fetch: ignoring })), { status: 422 });
  }
});

test("a runner that does not say what the model saw gets no compaction", async () => {
  const unknownHooks = (session) => delete session.getItemsWithCompactionOwnership;
  const noExchange = (session) => {
    const runCompaction = session.runCompaction.bind(session);
    session.runCompaction = (args, context, ownership) => runCompaction(args, context, ownership);
  };
  for (const asInAnotherVersion of [unknownHooks, noExchange]) {
    const session = open(asInAnotherVersion.name, { compactor, trigger: 1 });
    asInAnotherVersion(session);
    await assert.rejects(run(supportAgent(), "Where is it?", { session }), { code: "unsupported_sdk", message: /0\.19/ });
    assert.equal((await session.getItems()).length, 4);
  }
});

test("a chat is titled, shown under its summary, and rewound", async () => {
  const session = open("rewound", { actor: "customer-7" });
  await session.addItems(said("a", "b", "c"));
  await session.replaceHistoryWithCompaction([summary]);
  const entries = await session.transcript(2);
  assert.deepEqual(entries.map((entry) => [entry.position, entry.item.content, entry.originalTime]), [[1, "b", null], [2, "c", null]]);
  await assert.rejects(session.rewind(entries[0].id, { expectedVersion: 1 }), { code: "conflict" });
  await assert.rejects(session.rewind(99), { code: "invalid_request" });
  assert.equal(await session.rewind(entries[0].id, { keep: true }), 3);
  assert.deepEqual(await session.getItems(), said("a", "b"));
  assert.equal((await session.transcript(undefined, 0, { at: 2 })).length, 3);
  assert.equal(await session.describe({ metadata: { title: "A", pinned: true } }), 4);
  assert.equal(await session.describe({ update: { title: "B" }, remove: ["pinned"] }), 5);
  assert.equal(await session.describe({ metadata: { title: "B" } }), 5);
});

test("an entry is annotated, and the list stays as it is", async () => {
  const session = open("annotated", { actor: "customer-7" });
  await session.addItems(said("a"));
  assert.equal(await session.annotate(0, "thumbs", "down", { comment: "Wrong" }), 2);
  await session.annotate(0, "score", 0.5, { actor: "judge" });
  await assert.rejects(session.annotate(1, "thumbs", "up"), { code: "invalid_request" });
  await assert.rejects(session.annotate(0, "score", NaN), TypeError);
  const found = (await session.annotations()).map(({ value, comment, actor }) => [value, comment, actor.split("/")[1]]);
  assert.deepEqual(found, [["down", "Wrong", "customer-7"], [0.5, null, "judge"]]);
  assert.deepEqual(await session.getItems(), said("a"));
});
