// Messages, as a chat.
import { act, badge, el, fill, focus, link, name, notice, quiet, time } from "./elements.js";
import { KINDS } from "./kinds.js";
import { attempt, button, get } from "./server.js";

const SPEAKERS = { user: "User", assistant: "Assistant", tool: "Tool", system: "System", developer: "Developer", summary: "Summary", record: "Record" };
const CHANGES = { added: ["green", "Added here"], removed: ["red", "Removed here"], redacted: ["amber", "Redacted here"] };
export const NOTED = {
  approval_asked: ["amber", "Approval asked"],
  approval_given: ["green", "Approved"],
  approval_refused: ["red", "Refused"],
  guardrail: ["red", "Guardrail"],
  tool_error: ["red", "A tool failed"],
};
const [FOLDED, AT_ONCE] = [1500, 500_000]; // characters

// A message that has no `id` is part of a request to a model.
export function message(shown, uid, signal) {
  const known = Object.hasOwn(SPEAKERS, shown.speaker);
  const side = shown.summary || !known ? "other" : shown.speaker;
  let fetched;
  const whole = async () => (fetched ??= (await get("message", { uid, id: shown.id }, { signal })).message);
  const to = eventLink(uid, shown.id);
  const [toggle, record] = shown.id != null && shown.parts.length ? details(to, whole) : [];
  const head = [
    el("strong", {}, name(known ? SPEAKERS[shown.speaker] : shown.speaker)),
    shown.summary && shown.speaker !== "summary" && badge("blue", "Summary"),
    shown.redacted && shown.change !== "redacted" && badge("amber", "Redacted"),
    shown.change && badge(...CHANGES[shown.change]),
    NOTED[shown.notes?.at(-1)?.step] && badge(...NOTED[shown.notes.at(-1).step]),
    shown.time && el("span", { class: "quiet" }, when(shown)),
    toggle,
  ];
  const parts = shown.parts.map((each, index) => part(each, async () => (await whole()).parts[index] ?? each));
  const damage = shown.parts.length
    ? "The record of when and by whom this message was stored is damaged."
    : "This message is damaged and cannot be read.";
  return el(
    "article",
    { class: `message ${side} ${shown.change ?? ""}`, "data-id": shown.id },
    el("div", { class: "head" }, head),
    shown.damaged && notice("red", damage, " Tell whoever runs Turnlog."),
    parts.length || shown.damaged ? parts : quiet("It has no text."),
    shown.id != null && footer(shown, uid, to),
    record,
  );
}

function when({ time: stored, original_time: said, origin }) {
  if (said) return time(said);
  return [{ import: "imported ", fork: "copied " }[origin], time(stored)];
}

const eventLink = (uid, item) => (event, label) =>
  el("div", {}, link("session", { uid, at: event.version, item }, label), " ", act(event));

function details(to, whole) {
  const record = el("div", { class: "foot quiet" });
  const toggle = async (node) => {
    const shown = !record.firstChild && (await whole());
    fill(record, shown.version && to(shown, "Stored"), shown && text({ text: shown.stored ?? "" }, null, "data"));
    node.ariaExpanded = String(Boolean(shown));
  };
  return [button("Details", toggle, { class: "plain", "aria-expanded": "false" }), record];
}

function footer(shown, uid, to) {
  const removed = KINDS.get(shown.removal?.kind)?.takenOut ?? "Removed";
  const putIn = shown.origin !== "fork" && KINDS.get(shown.origin)?.putIn; // A copy says so beside its time.
  return el(
    "div",
    { class: "foot quiet" },
    putIn && to(shown, putIn),
    shown.notes?.filter(({ step }) => step !== "approval_asked").map((event) => to(event, event.title)),
    shown.redactions.map((event) => to(event, "Redacted")),
    shown.removal ? to(shown.removal, shown.change === "removed" ? removed : `${removed} later`) : shown.gone && "Removed later.",
    shown.call && el("div", {}, link("call", { uid, version: shown.call }, "What the model saw")),
  );
}

export const fold = (title, ...content) => el("details", { class: "fold" }, el("summary", {}, title), content);

function part(shown, whole) {
  const tool = (label) => [label, shown.name && [" ", el("code", {}, name(shown.name))]];
  const data = () => text({ ...shown, text: shown.text || "(nothing)" }, whole, "data");
  switch (shown.kind) {
    case "text": return text(shown, whole);
    case "call": return fold(tool("Called the tool"), data());
    case "result": return fold(tool(shown.name ? "Result of" : "Result of a tool"), data());
    case "reasoning": return fold("Reasoning", text(shown, whole));
    case "image": return image(shown, whole);
    case "note": return quiet(name(shown.text));
    default: return fold(tool("Data"), data());
  }
}

function image(shown, whole) {
  const onerror = () => node.replaceWith(quiet("[an image that the browser cannot show]"));
  const node = el("img", { alt: "An image in the conversation", src: shown.source, onerror });
  if (shown.cut) attempt(async () => (node.src = (await whole()).source));
  return node;
}

// Long text is folded. `whole` fetches it, if the server has cut it.
export function text(shown, whole, style = "") {
  const body = el("div", { class: `text ${style}` });
  let [all, end] = [shown, 0];
  const extend = (by) => {
    const stop = end + by + /[\ud800-\udbff]/.test(all.text[end + by - 1] ?? ""); // not inside a character
    body.append(all.text.slice(end, stop));
    end = stop;
  };
  const isLong = shown.text.length > FOLDED * 1.3;
  extend(isLong ? FOLDED : Infinity);
  const more = async (node) => {
    if (all.cut) all = await whole();
    extend(AT_ONCE);
    if (end < all.text.length) return;
    if (document.activeElement === node) focus(body);
    node.remove();
  };
  return [body, isLong && button("Read on", more, { class: "plain read-on" })];
}

export function expandAll(place) {
  const apply = (within = place) => {
    if (node.ariaPressed !== "true") return;
    within.querySelectorAll("details.fold").forEach((each) => (each.open = true));
    within.querySelectorAll(".read-on").forEach((each) => each.click());
  };
  const onclick = () => {
    node.ariaPressed = String(node.ariaPressed !== "true");
    place.querySelectorAll("details.fold").forEach((each) => (each.open = false));
    apply();
  };
  const node = el("button", { type: "button", "aria-pressed": "false", onclick }, "Expand all");
  return { node, apply };
}
