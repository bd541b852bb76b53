// A conversation's events. Those of a run are folded into one line.
import { NOTED, text } from "./chat.js";
import { badge, counted, el, fill, href, joined, link, name, quiet, time } from "./elements.js";
import { KINDS } from "./kinds.js";
import { get, pager } from "./server.js";

export function timeline(place, page, filter, current, signal) {
  const list = el("ol", { class: "events" });
  const isFiltered = filter.kind || filter.actor;
  const nodes = (events) => (isFiltered ? events.map(one) : grouped(events).map((each) => (each.length > 1 ? run(each) : one(each[0]))));
  let [oldest, newest] = [page.events[0]?.version, page.events.at(-1)?.version];

  function one(event) {
    const facts = [event.time && time(event.time), event.actor && ["by ", name(event.actor)]];
    const size = [event.added > 0 && badge("green", `+${event.added}`), event.removed > 0 && badge("red", `−${event.removed}`)];
    return el(
      "li",
      { "aria-current": event.version === current && "true" },
      el("a", { href: href("session", { ...filter, at: event.version }), id: `event-${event.version}` }, `${event.version}. ${event.title}`),
      size,
      event.damaged && badge("red", "Damaged"),
      event.says && el("div", {}, name(event.says)),
      event.reason && el("div", {}, "Reason: ", name(event.reason)),
      event.text && text(event, null, "data"),
      event.kind === "call" && el("div", {}, link("call", { uid: filter.uid, version: event.version }, "What the model saw")),
      el("div", { class: "quiet" }, joined(facts)),
    );
  }

  function run(events) {
    const count = (test, noun) => events.some(test) && counted(events.filter(test).length, noun);
    const work = joined([count(({ kind }) => kind === "call", "model call"), count(({ step }) => step === "tool_start", "tool use")], ", ");
    const noted = new Set(events.map(({ step }) => NOTED[step]).filter(Boolean));
    const summary = [
      `${events[0].version}–${events.at(-1).version}. The assistant worked`,
      work.length > 0 && [": ", work],
      [...noted].map((each) => badge(...each)),
      events.some(({ kind, text: error }) => kind === "end" && error) && badge("red", "Failed"),
      el("div", { class: "quiet" }, time(events[0].time)),
    ];
    const open = events.some(({ version }) => version === current);
    return el("li", {}, el("details", { open }, el("summary", {}, summary), el("ol", {}, events.map(one))));
  }

  const earlier = async () => {
    const more = await get("events", { ...filter, before: oldest }, { signal });
    oldest = more.events[0]?.version;
    return { nodes: nodes(more.events), more: more.has_earlier };
  };
  const later = async () => {
    const more = await get("events", { ...filter, after: newest }, { signal });
    newest = more.events.at(-1)?.version;
    return { nodes: nodes(more.events), more: more.has_later };
  };
  fill(
    place,
    page.has_earlier && pager("Show earlier events", earlier, (added) => (list.prepend(...added), added.at(-1))),
    page.events.length ? fill(list, nodes(page.events)) : quiet(isFiltered ? "No event matches." : "No event can be read."),
    page.has_later && pager("Show later events", later, (added) => list.append(...added)),
  );
}

// A run's records and the messages that it adds go together. Whatever removes or changes stands alone.
function grouped(events) {
  const groups = [];
  let isOpen = false;
  for (const event of events) {
    const belongs = !event.damaged && !event.removed && (event.is_record || (isOpen && event.kind === "add"));
    if (belongs && isOpen && event.kind !== "run") groups.at(-1).push(event);
    else groups.push([event]);
    isOpen = belongs && !["ends", "pauses"].includes(KINDS.get(event.kind).claim);
  }
  return groups;
}
