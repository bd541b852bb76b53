// What the model saw in one request.
import { expandAll, fold, message, text } from "./chat.js";
import { counted, el, fact, fill, heading, href, link, name, notice, number, quiet, time } from "./elements.js";
import { watch } from "./watching.js";
import { conversationLink } from "./rows.js";
import { get } from "./server.js";

export async function callPage({ show, signal, go }, { uid, version }) {
  const { about, call } = await get("call", { uid, version }, { signal });
  const chat = (messages) => el("div", { class: "messages" }, messages.map((each) => message(each, uid, signal)));
  const { usage, left_out_count: leftOut } = call;
  const body = el(
    "div",
    {},
    call.redacted && notice("amber", "Some of this was redacted afterwards. The model saw the original text."),
    call.masked && notice("amber", "The model was sent text that is masked in this record."),
    call.partial && notice("amber", "This record is not complete. ", call.partial),
    call.error && notice("red", "The request failed: ", name(call.error)),
    el("dl", {},
      fact("Sent on", time(call.started)),
      fact("Assistant", name(call.agent)),
      fact("Model", call.model ? name(call.model) : "The request named none."),
      call.response_model && call.response_model !== call.model && fact("Answered by", name(call.response_model)),
      fact("Usage", usage ? `${counted(usage.input_tokens, "token")} in and ${number(usage.output_tokens)} out` : "None is on record.")),
    el("h2", {}, "Instructions"),
    call.instructions ? text({ text: call.instructions }) : quiet("It was given none."),
    call.settings && fold("Settings", text({ text: call.settings }, null, "data")),
    el("h2", {}, "Tools that it could use"),
    call.tools.length ? call.tools.map((tool) => fold(el("code", {}, name(tool.name)), text(tool, null, "data"))) : quiet("It was offered none."),
    el("section", { "aria-label": "Sent" }, el("h2", {}, `Sent to it: ${counted(call.input.length, "message")}`), chat(call.input)),
    el("section", { "aria-label": "Left out" },
      el("h2", {}, `Left out: ${leftOut ? counted(leftOut, "message") : "nothing"}`),
      quiet(leftOut ? "These were in the conversation at the time, but were not sent as they are stored." : "It was sent all that the conversation held at the time."),
      leftOut > call.left_out.length && el("p", {}, `These are the last ${call.left_out.length}. `, link("session", { uid, at: version, first: 0 }, "The conversation at that time"), " has them all."),
      chat(call.left_out)),
    el("section", { "aria-label": "Answer" }, el("h2", {}, "Its answer"), call.output.length ? chat(call.output) : quiet("No answer is on record.")),
  );
  show(
    "What the model saw",
    el("div", { class: "title" }, heading("What the model saw"), expandAll(body).node),
    el("p", {}, "In ", conversationLink(about, { at: version }), `, at event ${number(call.id)}.`),
    body,
  );
  watch(body, signal, () => [about], (now, wasDestroyed) => {
    if (!wasDestroyed) return;
    fill(body);
    go(now.erased ? href("session", { uid: about.uid }) : location.hash, { replace: true });
  });
}
