// Where a conversation may be cut, whichever provider's shapes its items have.

const NESTED_STEPS = {
  toolUse: ["call", "toolUseId"], // Bedrock
  toolResult: ["result", "toolUseId"],
  functionCall: ["call", "name"], // Gemini, whose ids are optional
  functionResponse: ["result", "name"],
  function_call: ["call", "name"],
  function_response: ["result", "name"],
};

const objects = (value) => (Array.isArray(value) ? value.filter((each) => each && typeof each === "object") : []);

function stepsInPart(part) {
  const type = String(part.type);
  if (type.endsWith("tool_use")) return [["call", part.id]]; // Anthropic
  if (type.endsWith("tool_result")) return [["result", part.tool_use_id]];
  if (type === "tool-call" || type === "tool-result") return [[type.slice(5), part.toolCallId]]; // Vercel's AI SDK
  return Object.entries(NESTED_STEPS).flatMap(([field, [step, key]]) => (part[field] ? [[step, part[field][key]]] : []));
}

// The tool calls and results that an item holds, each with the id or name that pairs the two.
function steps(item) {
  const callId = item.callId ?? item.call_id;
  if (callId != null) return [[/_(result|output)$/.test(item.type) ? "result" : "call", callId]];
  const calls = [...objects(item.tool_calls), ...objects([item.function_call])]; // Chat Completions
  if (calls.length) return calls.map((call) => ["call", call.id]);
  const inParts = [...objects(item.content), ...objects(item.parts)].flatMap(stepsInPart);
  return !inParts.length && ["tool", "function"].includes(item.role) ? [["result", item.tool_call_id]] : inParts;
}

// A user message starts a turn, unless it carries a tool's result.
const startsTurn = (item) => item.role === "user" && !steps(item).some(([step]) => step === "result");

export const worthCompacting = (items) => items.filter((item) => !startsTurn(item) && item.type !== "compaction").length;

// The positions of calls with their results, and of calls that have none. Ids can repeat.
function pairCalls(items) {
  const waiting = new Map();
  const pairs = [];
  items.forEach((item, index) => {
    for (const [step, key] of steps(item)) {
      if (!waiting.has(key)) waiting.set(key, []);
      const calls = waiting.get(key);
      if (step === "call") calls.push(index);
      else if (calls.length) pairs.push([calls.pop(), index]);
    }
  });
  return { pairs, unanswered: [...waiting.values()].flat() };
}

// The positions that a summary may cover: whole turns after the last of the `unseen` positions.
export function toCompact(items, unseen) {
  const { pairs, unanswered } = pairCalls(items);
  const toolItems = new Set([...pairs.flat(), ...unanswered]);
  const insidePair = (cut) => pairs.some(([call, result]) => call < cut && cut <= result);
  const followsReasoning = (index) => items[index - 1]?.type === "reasoning";
  const turnOf = (position) => Math.max(items.findLastIndex((item, index) => index <= position && startsTurn(item)), 0);

  // A call with no result may yet be approved, so its turn stays as it is.
  const waiting = new Set();
  for (const call of unanswered) {
    for (let index = turnOf(call); index <= call || toolItems.has(index); index++) {
      // What lies between an earlier call and its late result came from other turns.
      const between = pairs.some(([start, end]) => start < index && index < end && end < call);
      if (toolItems.has(index) || !between) waiting.add(index);
    }
  }
  for (const index of waiting) {
    for (const pair of pairs) if (pair.includes(index)) pair.forEach((each) => waiting.add(each));
    if (followsReasoning(index)) waiting.add(index - 1);
  }

  const lastTurn = turnOf(items.length);
  const hidden = unseen.filter((index) => !waiting.has(index));
  const latest = [...hidden, ...unanswered].some((index) => index >= lastTurn) ? lastTurn : items.length;
  const earliest = hidden.reduce((last, index) => (index < latest ? Math.max(last, index + 1) : last), 0);
  const opens = (item) => item.type === "compaction" || ["system", "developer"].includes(item.role) || startsTurn(item);
  const cuts = [...items.keys(), items.length].filter(
    (cut) =>
      earliest <= cut &&
      cut <= latest &&
      (cut === 0 || cut === items.length || opens(items[cut])) &&
      !insidePair(cut) &&
      !followsReasoning(cut),
  );
  const covered = [...items.keys()].filter((index) => cuts[0] <= index && index < cuts.at(-1) && !waiting.has(index));
  // Questions alone are not worth moving a waiting turn for.
  const last = covered.findLast((index) => !startsTurn(items[index])) ?? Infinity;
  const stop = Math.min(...[...waiting].filter((index) => index > last));
  return covered.filter((index) => index < stop);
}
