// Tells a report, and the events that it vouches for, in plain words. It checks no proof.
//
// The page and the command both print blocks: { title, note, marks, text, tone, folded, version, children }.
// A mark is { text, version }: a warning about its block, which leads to the change with that version.
// Each field is optional, and `children` is a function, so that only what is read gets built.
"use strict";

const turnlogStory = (() => {
  const { parseStored: parse } = typeof module === "object" ? require("./verify.js") : turnlogVerify;
  const { KINDS, STEPS, SETUP_KEYS } = typeof module === "object" ? require("./kinds.js") : turnlogKinds;
  const SPEAKERS = new Map(Object.entries({
    user: "User", assistant: "Assistant", model: "Assistant", tool: "Tool result",
    system: "Instructions", developer: "Instructions",
  }));
  const LANGCHAIN_ROLES = new Map(Object.entries({ human: "user", ai: "assistant", system: "system", tool: "tool" }));
  // A saved state is told among the changes, as it may change the list.
  const isOfRun = (kind) => Boolean(KINDS.get(kind)?.claim) && !KINDS.get(kind).ofSavedState;
  // No request has more, so a record that claims to is not followed.
  const MOST_ENTRIES = 2_000_000;
  // What a terminal obeys, and what reorders the text around it.
  const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\p{Cs}]/gu;

  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const visible = (text) => text.replaceAll("\r\n", "\n").replace(UNSEEN, escaped);
  const oneLine = (text) => visible(text).replace(/[\n\t]/g, escaped);
  const words = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2) ?? "");
  const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
  const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);
  const listed = (value) => (Array.isArray(value) ? value : value == null ? [] : [value]);

  function when(microseconds) {
    const date = new Date(Number(microseconds) / 1000);
    return isNaN(date) ? "an impossible time" : date.toISOString().replace(/T(.{8}).*/, " $1 UTC");
  }

  function partText(part) {
    const text = typeof part === "string" ? part : part?.text ?? part?.refusal;
    if (typeof text === "string") return text;
    return /image|file|audio|document/.test(words(part?.type)) ? `[${words(part.type)}]` : words(part);
  }

  /** Gives an item of ChatKit, pydantic-ai or ADK the keys that most APIs' messages have. */
  function inCommonForm(item) {
    const message = (role, parts, text, callIn, resultIn) => {
      const results = parts.map(resultIn).filter((each) => each != null).map(words);
      const content = [...results, ...parts.map(text).filter((each) => each != null)];
      const isResult = results.length && results.length === content.length;
      return { role: isResult ? "tool" : role, content, tool_calls: parts.map(callIn).filter(Boolean) };
    };
    if (item.type === "user_message" || item.type === "assistant_message") {
      const files = listed(item.attachments).map((each) => `[file: ${words(each?.name)}]`);
      return { role: item.type.replace("_message", ""), content: [...listed(item.content), ...files] };
    }
    if (item.type === "client_tool_call") return { role: "assistant", content: [words(item.output ?? "")], tool_calls: [item] };
    if ((item.kind === "request" || item.kind === "response") && Array.isArray(item.parts)) {
      const is = (part, kinds) => kinds.test(words(part?.part_kind));
      const block = (each) => (typeof each === "string" ? each : each?.content ?? `[${words(each?.media_type ?? each?.kind)}]`);
      const said = (part) => listed(part.content).map(block).map(words).join("\n");
      const other = (part) => `[${words(part?.part_kind)}] ${words(part?.content ?? part?.transcript ?? "")}`;
      return message(
        item.kind === "request" ? "user" : "assistant",
        item.parts,
        (part) => (is(part, /^(user-prompt|text|file)$/) ? said(part) : is(part, /tool-(call|return)$/) ? null : other(part)),
        (part) => is(part, /tool-call$/) && { name: part.tool_name, args: part.args },
        (part) => (is(part, /tool-return$/) ? part.content : null),
      );
    }
    if ("invocation_id" in item && Array.isArray(item.content?.parts)) {
      return message(
        item.author === "user" ? "user" : "assistant",
        item.content.parts,
        (part) => (part?.function_call || part?.function_response ? null : part?.inline_data ? "[file]" : part),
        (part) => part?.function_call,
        (part) => part?.function_response?.response,
      );
    }
    return item;
  }

  function spoken(stored) {
    const item = inCommonForm(stored);
    const text = (content) => listed(content).map(partText).join("\n");
    const call = (tool) => `${words(tool?.name)} ${words(tool?.arguments ?? tool?.args)}`;
    const type = words(item.type);
    if (type === "function_call") return { title: "Assistant used a tool", text: call(item), tone: "tool" };
    if (/_(output|result)$/.test(type) && "output" in item) {
      return { title: "Tool result", text: text(item.output), tone: "tool" };
    }
    if (type === "reasoning") {
      const thought = joined([text(item.summary), text(item.content)], "\n");
      return { title: "Assistant's reasoning", text: thought || "[not readable]", tone: "tool" };
    }
    if (type === "$continued") return { title: "The same message, continued", text: words(item.text), tone: "tool" };
    if (type === "compaction") return { title: "Summary", text: "[encrypted by the model's provider]", tone: "tool" };
    const role = item.role ?? ("content" in item && LANGCHAIN_ROLES.get(type.replace(/MessageChunk$/, "").toLowerCase()));
    if (!SPEAKERS.has(role)) return { title: "Other item", text: words(item), tone: "tool" };
    const calls = listed(item.tool_calls).map((each) => call(each?.function ?? each));
    const said = joined([text(item.content ?? item.parts), words(item.refusal ?? "")], "\n");
    return {
      title: SPEAKERS.get(role) + (calls.length ? " used a tool" : ""),
      text: joined([said, ...calls], "\n"),
      tone: role === "tool" || (calls.length && !said) ? "tool" : role === "user" ? "user" : "assistant",
    };
  }

  const byWhom = (actor) => (actor == null ? "no one named" : `by ${words(actor)}`);
  const folded = (title, text) => ({ title, text, folded: true });
  const record = (json) => ({ ...folded("Whole record", json), tone: "record" });

  function* group(title, members, block, options) {
    if (!members.length) return;
    yield { title, ...options, *children() { for (const member of members) yield block(member); } };
  }

  class Session {
    events = [];
    #texts = new Map();
    #storedBy = new Map();
    #replacements = new Map();
    #redactions = new Map();
    #forked;

    take({ contents, ...event }) {
      this.events.push(event);
      for (const [id, text] of contents) this.#texts.set(id, text);
      for (let id = event.firstId; id < event.firstId + event.items; id++) this.#storedBy.set(id, event);
      event.replaced.forEach((id, index) => {
        this.#replacements.set(id, event.firstId + index);
        this.#redactions.set(id, [...(this.#redactions.get(id) ?? []), event]);
      });
    }

    /** Whatever shows a content has to carry these. A redaction replaces an event's details whole. */
    #marks(id, what = id < 0 ? "This record was redacted" : "Redacted") {
      return (this.#redactions.get(id) ?? []).map(({ version, time }) => ({
        text: `${what} in version ${version}, at ${when(time)}. Its wording may be the operator's.`, version,
      }));
    }

    /** How an item came into the session, unless it was simply added. */
    #origin(id, { kind, splice, version, time }) {
      const onlyAdded = kind === "add" || (KINDS.get(kind).ofSavedState && !splice?.[1].length);
      const { actor } = this.#details(version);
      const texts = onlyAdded ? [] : [`${KINDS.get(kind).putIn ?? "Put in by a change"} in version ${version}, at ${when(time)}, ${byWhom(actor)}.`];
      this.#forked ??= ["summaries", "redacted"].map((key) => new Set(listed(this.#details(1)[key])));
      if (this.#forked[0].has(id)) texts.push("A summary put it in before it was copied.");
      if (this.#forked[1].has(id)) texts.push("Redacted before it was copied. Its wording may be the operator's.");
      return texts.map((text) => ({ text, version }));
    }

    #name = (id) => {
      if (id >= 0) return `item ${id}`;
      const kind = this.events[-id - 1]?.kind;
      const setup = kind === "setup" && SETUP_KEYS.find((key) => key in this.#details(-id));
      return `the ${setup || (isOfRun(kind) ? `record of the ${kind}` : "details")} of version ${-id}`;
    };

    #text(id) {
      return this.#texts.get(this.#replacements.get(id) ?? id);
    }

    #details(version) {
      const json = this.#text(-version);
      if (json !== undefined) return parse(json);
      const last = this.events.at(-1);
      const kept = last.kind === "erase" && last.version !== version ? this.#details(last.version).kept_actors : [];
      return { actor: listed(kept).find(([first, end]) => first <= version && version < end)?.[2] };
    }

    get description() {
      const version = this.events.findLast(({ describes }) => describes)?.version ?? 1;
      const marks = [...new Set([1, version])].flatMap((each) => this.#marks(-each, "The record that describes it was redacted"));
      return { subject: this.#details(version).subject, marks };
    }

    #ids(spans) {
      const ids = [];
      for (const [first, end] of spans) {
        for (let id = first; id < end; id++) {
          if (!this.#storedBy.has(id)) throw new RangeError(`The log names item ${id}, which it never stored.`);
          ids.push(id);
        }
      }
      return ids;
    }

    #list() {
      const ids = [];
      for (const { splice } of this.events) {
        if (!splice) continue;
        const [start, removed, added] = splice;
        const rest = ids.splice(start).slice(this.#ids(removed).length);
        for (const id of this.#ids(added).concat(rest)) ids.push(id);
      }
      return ids;
    }

    #byline({ version, time }) {
      const { actor } = this.#details(version);
      return joined([when(time), actor != null && `recorded for ${words(actor)}`, `version ${version}`]);
    }

    #message = (id) => {
      const json = this.#text(id);
      const event = this.#storedBy.get(id);
      if (json === undefined) return { title: "Destroyed", note: this.#byline(event), tone: "warning" };
      const marks = [...this.#origin(id, event), ...this.#marks(id), ...this.#marks(-event.version, "The record of who stored it, and why, was redacted")];
      return { ...spoken(parse(json) ?? {}), note: `${this.#byline(event)} · item ${id}`, marks, children: () => [record(json)] };
    };

    #replaced = (id) => {
      if (id >= 0) return this.#message(id);
      return { title: this.#name(id).replace("the", "The"), marks: this.#marks(id), text: this.#text(id) ?? "It has been destroyed.", tone: "tool" };
    };

    #change = (event) => {
      const { actor, reason, name, item, value, comment } = this.#details(event.version);
      const annotation = event.kind === "annotate" && joined([`On item ${words(item)}: ${words(value)}`, comment != null && words(comment)], "\n");
      const [removed, added] = [1, 2].map((side) => this.#ids(event.splice?.[side] ?? []));
      const redacted = event.replaced;
      const putIn = new Set(added);
      const stored = event.replaced.length ? [] : this.#ids([[event.firstId, event.firstId + event.items]]);
      const beside = stored.filter((id) => !putIn.has(id));
      const json = this.#text(-event.version);
      const { title } = KINDS.get(event.kind);
      const isAddition = event.kind === "add";
      return {
        title: isAddition ? `${count(added.length, "message")} added` : joined([title, name != null && words(name)], ": "),
        note: joined([when(event.time), byWhom(actor), `version ${event.version}`]),
        marks: this.#marks(-event.version),
        version: event.version,
        text: joined([annotation, reason != null && `Reason: ${words(reason)}`, redacted.length && `It replaced ${redacted.map(this.#name).join(", ")}.`], "\n"),
        tone: isAddition ? undefined : "warning",
        children: () => [
          ...group(`Taken out (${removed.length})`, removed, this.#message, { folded: removed.length > 3 }),
          ...group(`Put in (${added.length})`, added, this.#message, { folded: isAddition || added.length > 3 }),
          ...group(`Kept beside the conversation (${beside.length})`, beside, this.#message, { folded: true }),
          ...group(`After the redaction (${redacted.length})`, redacted, this.#replaced, { folded: redacted.length > 3 }),
          ...(json ? [record(json)] : []),
        ],
      };
    };

    /** Additions in a row are told as one, so that they do not bury the other changes. */
    #changes = (events) => {
      if (events.length === 1) return this.#change(events[0]);
      const [first, last] = [events[0], events.at(-1)];
      return {
        title: `${count(events.reduce((sum, { items }) => sum + items, 0), "message")} added`,
        note: `${when(first.time)} to ${when(last.time)} · versions ${first.version} to ${last.version}`,
        children: () => group(`Each addition (${events.length})`, events, this.#change, { folded: true }),
      };
    };

    /** Where each entry of a call's input is stored. Null if a record that says so is destroyed. */
    #places(version) {
      const { input, base } = this.#details(version);
      const shared = base ? this.#details(base[0]).input?.slice(0, base[1]) : [];
      if (!Array.isArray(input) || !shared) return null;
      const earlier = new Map();
      const places = [];
      for (const [source, start, stop] of [...shared, ...input]) {
        // Only an earlier record can be meant, so no bundle can lead this in a circle.
        if (source < 0 && !earlier.has(source)) earlier.set(source, -source < version ? this.#places(-source) : null);
        const copies = source > 0 && listed(this.#details(source).copies).slice(start, stop);
        const found = source < 0 ? earlier.get(source)?.slice(start, stop)
          : source === 0 ? this.#ids([[start, stop]]).map((id) => [0, id])
          : copies.length === stop - start ? copies.map((copy) => [source, copy]) : [[null]];
        if (!found || places.length + found.length > MOST_ENTRIES) return null;
        for (const place of found) places.push(place);
      }
      return places;
    }

    #sent(version) {
      const places = this.#places(version);
      if (!places) return [{ text: "The record of what was sent has been destroyed.", tone: "warning" }];
      const blocks = places.map(([source, entry]) =>
        source === null ? { title: "Destroyed", tone: "warning" } : source === 0 ? this.#message(entry) : this.#copyIn(source)(entry));
      return blocks.length ? blocks : [{ text: "No messages." }];
    }

    #copyIn = (version) => (item) => ({
      ...spoken(item ?? {}),
      marks: this.#marks(-version, "The record that holds this was redacted"),
      children: () => [record(words(item))],
    });

    #record = ({ version, kind, time }) => {
      const details = this.#details(version);
      const { actor, agent, at, model, name } = details;
      const note = joined([when(typeof at === "number" ? at : time), actor != null && `by ${words(actor)}`, `version ${version}`]);
      const exact = record(this.#text(-version) ?? "It has been destroyed.");
      const marks = this.#marks(-version);
      if (kind === "call") {
        const setup = (key) => this.#details(details.setup?.[key])[key];
        const part = (key, title, value) => ({ ...folded(title, words(value ?? "None.")), marks: this.#marks(-details.setup?.[key], "Redacted") });
        const tools = listed(setup("tools"));
        const base = details.base?.[0] ?? -listed(details.input).find((part) => part?.[0] < 0)?.[0];
        const shared = this.#marks(-base, "The record that lists some of these was redacted");
        return {
          title: joined([KINDS.get(kind).title, words(details.asked ?? model)], ": "),
          note: joined([note, agent != null && `agent ${words(agent)}`]),
          marks,
          text: joined([
            details.partial && "The provider keeps a part of this request, which is not in the record.",
            details.masked && "Text was masked before it was recorded, so the model saw more than this.",
          ], "\n"),
          tone: "user",
          children: () => [
            part("instructions", "Instructions", details.form?.lead ? "They are the first of the messages sent." : setup("instructions")),
            { title: "Messages sent", marks: shared, folded: true, children: () => this.#sent(version) },
            part("tools", `Tools offered (${tools.length})`, tools),
            part("settings", "Settings", setup("settings")),
            exact,
          ],
        };
      }
      const fact = { end: details.outcome, reply: `the request of version ${words(details.call)}`, step: name }[kind];
      const title = joined([STEPS.get(details.step) ?? KINDS.get(kind).title, words(fact)], ": ");
      const text = joined([words(details.text), details.error != null && `Error: ${words(details.error)}`], "\n");
      return { title, note, marks, text, children: () => [...listed(details.output).map(this.#copyIn(version)), exact] };
    };

    /** The conversation, the changes, and what the model saw. */
    chapters() {
      const list = this.#list();
      const records = this.events.filter(({ kind }) => isOfRun(kind) && kind !== "setup");
      const changes = this.events.filter(({ kind }) => !isOfRun(kind));
      const rows = [];
      for (const event of changes) {
        if (event.kind === "add" && rows.at(-1)?.[0].kind === "add") rows.at(-1).push(event);
        else rows.push([event]);
      }
      const everShown = new Set(changes.flatMap(({ splice }) => this.#ids(splice?.[2] ?? [])));
      const gone = everShown.size - new Set(list).size;
      const chapter = (title, text, members, block) => ({
        title, text, *children() { for (const member of members) yield block(member); },
      });
      return [
        chapter("Conversation", joined([
          this.events.at(-1).kind === "erase"
            ? `It held ${count(list.length, "message")} when it was erased. Changes says who erased it, and why.`
            : `At version ${this.events.length} it holds ${count(list.length, "message")}.`,
          gone && `${count(gone, "earlier message")} had been taken out by then: see Changes.`,
        ], " "), list, this.#message),
        chapter("Changes", "Names, reasons and times are what the application gave when it made each change.", rows, this.#changes),
        chapter("What the model saw", records.length
          ? "Each request to a model, its reply, and the steps between them. What a redaction replaced is marked, and may not be what the model saw or said."
          : "No request to a model was recorded. The conversation alone does not show what a model was sent.",
        records, this.#record),
      ];
    }
  }

  /** Keeps events while they are verified, and lets all of them go once they pass `budget` characters. */
  class Story {
    #sessions = new Map();
    #room;

    constructor(budget = Infinity) {
      this.#room = budget;
    }

    get tooLarge() {
      return this.#room < 0;
    }

    take = (event) => {
      this.#room -= 500 + 100 * event.items;
      for (const text of event.contents.values()) this.#room -= text.length;
      if (this.tooLarge) return this.#sessions.clear();
      if (!this.#sessions.has(event.uid)) this.#sessions.set(event.uid, new Session());
      this.#sessions.get(event.uid).take(event);
    };

    /** A block for each session. Nothing is told of evidence that failed. */
    sessions(report) {
      if (!report.ok || this.tooLarge) return [];
      return report.sessions.map(({ uid, sessionId }) => {
        const session = this.#sessions.get(uid);
        return {
          title: sessionId === null ? "Erased conversation" : `Conversation “${words(sessionId)}”`,
          get note() {
            const { subject } = session.description;
            return joined([subject != null && `about ${words(subject)}`, `uid ${uid}`]);
          },
          get marks() {
            return session.description.marks;
          },
          children: () => session.chapters(),
        };
      });
    }
  }

  function verdict(report) {
    const lines = (title, members) => group(title, members, (title) => ({ text: oneLine(title), tone: "point" }));
    if (!report.ok) {
      return {
        title: "Not verified", tone: "bad",
        text: "Do not rely on anything in this file.",
        children: () => lines("What is wrong", report.problems),
      };
    }
    const { sessions, checkpoint, witnessed } = report;
    const events = count(sessions.reduce((sum, { version }) => sum + version, 0), "event");
    const exportedAt = when(Date.parse(report.exportedAt) * 1000);
    const proved = [
      `The holder of this key sealed ${count(sessions.length, "conversation")} with ${events}, and the text of each is as it was sealed.`,
      report.recorded && `The store has sealed a statement that this is each conversation's whole history up to the export, at ${exportedAt} by its clock. Later changes are not in it.`,
      report.complete && !report.recorded && `The store has signed a statement that this is each conversation's whole history as of checkpoint ${checkpoint.size}. It did so at the export, at ${exportedAt} by its clock. Changes after that checkpoint are not in it.`,
      report.signedPage && "The words that this file shows in a browser are those that the store signed.",
      report.consistent && "It belongs to the same history as the checkpoint that you kept.",
      witnessed && `It existed by ${when(witnessed.time * 1e6)}, according to ${witnessed.names.join(", ")}.`,
    ];
    return {
      ...(report.complete ? { title: "Verified", tone: "good" } : { title: "Genuine, but it may be incomplete", tone: "warning" }),
      marks: report.warnings.map((text) => ({ text })),
      note: `checkpoint ${checkpoint.size} of ${checkpoint.origin}`,
      children: () => [...lines("What is proved", proved.filter(Boolean)), ...lines("What is not checked", report.unchecked)],
    };
  }

  return { Story, verdict, visible, oneLine };
})();

if (typeof module === "object") module.exports = turnlogStory;
