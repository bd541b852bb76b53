import { toCompact, worthCompacting } from "./turns.js";

const RETRIED = new Set([0, 502, 503, 504]);

export class TurnlogError extends Error {
  constructor(message, code, status, options) {
    super(message, options);
    Object.assign(this, { name: "TurnlogError", code, status });
  }
}

export class TurnlogSession {
  #options;
  #lastRead; // the whole list and its version, until this object writes

  constructor(options) {
    for (const name of ["url", "token", "sessionId", ...(options.subject == null ? [] : ["subject"])]) {
      if (typeof options[name] !== "string" || !options[name].isWellFormed()) {
        throw new TypeError(`${name} must be a string of valid Unicode.`);
      }
    }
    new URL(options.url);
    if (!/^[!-~]+$/.test(options.token)) throw new TypeError("token has spaces or other odd characters.");
    this.#options = options;
    if (options.compactor) {
      // With these two, the runner says what the model saw, and that a call is its own.
      this.getItemsWithCompactionOwnership = async () => ({ items: await this.getItems(), ownership: {} });
      this.addItemsWithCompactionOwnership = (items) => this.addItems(items);
    }
  }

  async getSessionId() {
    return this.#options.sessionId;
  }

  async getItems(limit, offset) {
    const read = await this.#request("items", { limit: limit === Infinity ? null : limit, offset });
    if (limit == null && !offset) this.#lastRead = structuredClone(read);
    return read.items;
  }

  prepareHistoryItemForModelInput(item) {
    return forModel(item);
  }

  async addItems(items) {
    await this.#write("add", { items });
  }

  async popItem() {
    return (await this.#isEmpty()) ? undefined : ((await this.#write("pop")).item ?? undefined);
  }

  async clearSession() {
    if (!(await this.#isEmpty())) await this.#write("clear");
  }

  async transcript(limit, offset, { at } = {}) {
    const page = { limit: limit === Infinity ? null : limit, offset, at: at instanceof Date ? at.toISOString() : at };
    const { entries } = await this.#request("transcript", page);
    return entries.map(({ original_time, original_actor, ...entry }) => ({ ...entry, originalTime: original_time, originalActor: original_actor }));
  }

  async rewind(id, { keep, reason, expectedVersion } = {}) {
    return (await this.#write("rewind", { id, keep, reason, expected_version: expectedVersion })).version;
  }

  // It takes no operation id, as a repeat changes nothing.
  async describe(description) {
    if (lacksItsSubject(description)) throw new TypeError("subject is null or undefined. Pass a string, or leave the key out.");
    return (await this.#write("describe", { ...description, operation_id: undefined })).version;
  }

  async annotate(id, name, value, options = {}) {
    if (typeof options !== "object") throw new TypeError("Give a comment as { comment }.");
    const { comment, actor = this.#options.actor } = options;
    if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError("value must be a finite number.");
    const read = this.#lastRead; // The list stays as it is.
    const written = this.#write("annotate", { id, name, value, comment, actor });
    this.#lastRead = read;
    return (await written).version;
  }

  async annotations() {
    const { annotations } = await this.#request("annotations");
    return annotations.map(({ session_id: _id, uid: _uid, subject: _subject, cursor: _cursor, ...annotation }) => annotation);
  }

  // A write that changes nothing leaves no operation id, so its retry could hit a later item.
  async #isEmpty() {
    return (await this.getItems(1)).length === 0;
  }

  // The runner has just read the list. Whatever was appended since then is kept.
  async replaceHistoryWithCompaction(items) {
    const read = this.#lastRead ?? (await this.#request("items"));
    await this.#storeSummary(items, read, 0, read.items.length);
  }

  async applyHistoryTransaction({ operationId, transaction }) {
    if (!operationId) throw new TypeError("operationId must not be empty.");
    const terms = { operation_id: operationId };
    const parts = { append_items: [transaction.items], replace_suffix: [transaction.expectedSuffix, transaction.replacement] };
    if (parts[transaction.type]?.every((items) => items?.length === 0)) {
      await this.#write("no-change", terms); // so that its id cannot be used for other content
    } else if (transaction.type === "append_items") {
      await this.#write("add", { items: transaction.items, ...terms });
    } else if (transaction.type === "replace_suffix") {
      const { expectedSuffix: expected, replacement: items } = transaction;
      await this.#write("replace-suffix", { expected, items, ...terms });
    } else {
      throw new TypeError(`Unknown transaction type ${transaction.type}.`);
    }
  }

  async runCompaction(args, _context, ownership, exchange) {
    const { compactor, trigger = 10 } = this.#options;
    const automatic = ownership !== undefined;
    let usage = null;
    if (!compactor) return null;
    // An old runner passes no exchange. One that does not know our hooks looks like a call by hand.
    if (automatic ? arguments.length < 4 : !(await sdkKnowsTheHooksOf(this))) {
      const message = "A compactor works with @openai/agents 0.19 to 0.20. The installed version does not say what the model saw.";
      throw new TurnlogError(message, "unsupported_sdk", 0);
    }
    try {
      const read = await this.#request("items");
      const hidden = automatic ? unseen(read.items, exchange?.items ?? []) : [];
      const covered = toCompact(read.items, hidden);
      const items = structuredClone(covered.map((index) => forModel(read.items[index])));
      const due = () => (typeof trigger === "function" ? trigger(items) : worthCompacting(items) >= trigger);
      if (!items.length || !(args?.force || due())) return null;
      const summary = await compactor(items);
      usage = withDefaults(summary.usage);
      if (!summary.items?.length) throw new TurnlogError("A summary needs at least one item.", "invalid_request", 422);
      // Waiting turns go ahead of the summary, where the next compaction need not move them.
      const [start, stop, summarised] = [covered[0], covered.at(-1) + 1, new Set(covered)];
      const waiting = read.items.slice(start, stop).filter((_, index) => !summarised.has(start + index));
      await this.#storeSummary([...waiting, ...summary.items], read, start, stop);
    } catch (error) {
      if (!automatic) throw error;
      // The run's answer is already stored. Others' messages may quote the conversation.
      const cause = error instanceof TurnlogError ? error.message : error?.name;
      console.warn(`Turnlog skipped a compaction and kept the history: ${cause}`);
    }
    return usage && { usage };
  }

  // What was appended meanwhile is kept. Any other change is a conflict.
  async #storeSummary(items, read, start, stop) {
    const upToStop = (list) => JSON.stringify(list.items.slice(0, stop));
    let { version } = read;
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.#write("compact", { items, start, stop, expected_version: version });
      } catch (error) {
        if (error.code !== "conflict" || attempt === 5) throw error;
        const now = await this.#request("items");
        if (upToStop(now) !== upToStop(read)) throw error;
        version = now.version;
      }
    }
  }

  // Every attempt carries the same operation id, so the write lands once.
  #write(path, fields) {
    this.#lastRead = undefined;
    const body = { actor: this.#options.actor, operation_id: crypto.randomUUID(), ...fields };
    return this.#request(path, {}, JSON.stringify(body, refuseBinary));
  }

  async #request(path, values = {}, body = undefined) {
    const { url, sessionId, subject, tenant, retries = 4 } = this.#options;
    // A server that cannot check for "no subject" finds no session_id, and so refuses.
    const named = lacksItsSubject(this.#options) ? { session_without_subject: sessionId } : { session_id: sessionId, subject };
    const pairs = Object.entries({ ...named, tenant, ...values });
    const query = new URLSearchParams(pairs.filter(([, value]) => value != null));
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.#attempt(`${url.replace(/\/+$/, "")}/v1/${path}?${query}`, body);
      } catch (error) {
        if (!RETRIED.has(error.status) || attempt >= retries) throw error;
        await new Promise((resolve) => setTimeout(resolve, 100 * 2 ** attempt * (1 + Math.random())));
      }
    }
  }

  async #attempt(url, body) {
    const { token, timeoutMs = 60_000, fetch: send = fetch } = this.#options;
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    const signal = AbortSignal.timeout(Math.min(timeoutMs, 2 ** 31 - 1));
    let response, text;
    try {
      response = await send(url, { method: body ? "POST" : "GET", headers, body, signal });
      text = await response.text();
    } catch (cause) {
      throw new TurnlogError("The Turnlog server did not answer.", "unavailable", 0, { cause });
    }
    let reply;
    try {
      reply = JSON.parse(text);
    } catch {
      throw new TurnlogError(`HTTP ${response.status}, and not JSON.`, "bad_reply", response.status);
    }
    if (response.ok) return reply;
    throw new TurnlogError(reply?.message, reply?.code ?? "bad_reply", response.status);
  }
}

// A user id that is missing by mistake must not open anyone's session.
const lacksItsSubject = (options) => "subject" in Object(options) && options.subject == null;

async function sdkKnowsTheHooksOf(session) {
  const sdk = await import("@openai/agents");
  return sdk.isOpenAIResponsesCompactionOwnershipAwareSession?.(session);
}

// A destroyed summary is an assistant's message with a string as content, which this SDK cannot send.
function forModel(item) {
  if (item.role !== "assistant" || typeof item.content !== "string") return item;
  return { type: "message", status: "completed", ...item, content: [{ type: "output_text", text: item.content }] };
}

function refuseBinary(key, value) {
  // A Buffer has turned itself into an object by now, so look at what the holder has.
  if (ArrayBuffer.isView(this[key]) || value instanceof ArrayBuffer) {
    throw new TurnlogError("An item holds binary data. Pass it as base64.", "invalid_item", 422);
  }
  return value;
}

// The runner drops ids and provider data between the store and the model, so those do not count.
function gist({ type = "message", id: _id, status: _status, providerData: _data, content, output, ...rest }) {
  const sorted = (value) => Object.entries(value).filter(([key, each]) => key !== "providerData" && each !== undefined).sort();
  const parts = [content ?? [], output ?? []].flat().map((part) => (typeof part === "string" ? part : (part.text ?? sorted(part))));
  return JSON.stringify([type, sorted(rest), parts]);
}

// What a filter hid from the model must not go to the compactor.
function unseen(items, seen) {
  const gists = seen.map(gist);
  const positions = [];
  let end = gists.length;
  for (let index = items.length - 1; index >= 0; index--) {
    const found = end > 0 ? gists.lastIndexOf(gist(items[index]), end - 1) : -1;
    found < 0 ? positions.push(index) : (end = found);
  }
  return positions;
}

const withDefaults = (usage) => ({
  inputTokens: 0,
  outputTokens: 0,
  totalTokens: (usage?.inputTokens ?? 0) + (usage?.outputTokens ?? 0),
  inputTokensDetails: {},
  outputTokensDetails: {},
  ...usage,
});
