import { counted, el, fact, field, fill, form, heading, link, name, notice, number, quiet, time, ZONE } from "./elements.js";
import { row, rows, WHAT_TO_DO } from "./rows.js";
import { attempt, button, save, watched } from "./server.js";

const words = ({ done, total }) =>
  done ? `Checked ${number(done)}${total ? ` of ${number(total)}` : ""} events` : "Checking…";

export function verifyPage({ show, signal, me }) {
  const [progress, result] = [el("div"), el("div", { role: "status" })];
  const area = (label, key, lines) => field(label, { name: key, rows: lines, spellcheck: "false" }, "textarea");
  const checkpoint = area("Checkpoint", "checkpoint", 5);
  const onchange = ({ target: { files: [file] } }) => {
    const reader = new FileReader();
    reader.onload = () => (checkpoint.lastChild.value = reader.result);
    if (file) reader.readAsText(file.slice(0, 2 ** 20));
  };
  let busy = false;
  const verify = (given) =>
    attempt(async () => {
      if (busy) return;
      const keys = given.witnesses.split("\n").map((line) => line.trim()).filter(Boolean);
      const body = {
        checkpoint: given.checkpoint.trim() ? given.checkpoint : null,
        witnesses: keys.length ? keys : null,
        quorum: Number(given.quorum) || null,
        tsa_certificate: given.tsa_certificate.trim() || null,
      };
      busy = true;
      await check(progress, result, {}, body, signal).finally(() => (busy = false));
    });
  show(
    "Verify",
    heading("Verify the whole store"),
    el("p", {}, "This checks that no stored record was changed, removed or put in outside Turnlog. It changes nothing."),
    el("p", {}, "A checkpoint is a short signed text that sums up the store at one moment. If you have kept one, give it here. ",
      "The check then also shows that nothing up to that moment has been taken away.",
      me.has_checkpoint && " If you give none, the one that the server was started with is used."),
    form(
      { class: "stacked" },
      verify,
      checkpoint,
      field("Or upload one", { type: "file", onchange }),
      el("details", {}, el("summary", {}, "I also have witnesses' keys or a timestamp authority's certificate"),
        area("Witnesses' keys, one on each line", "witnesses", 3),
        field("How many of them must have signed (all, if left empty)", { name: "quorum", type: "number", min: 1 }),
        area("The authority's root certificate", "tsa_certificate", 3)),
      el("button", { class: "primary" }, "Verify"),
    ),
    progress, result,
    el("h2", {}, "The verifier key"),
    el("p", {}, "An outside auditor needs this key to check evidence. It is not secret. Give it to them once, apart from any evidence."),
    el("p", {}, el("code", {}, me.verifier_key)),
  );
}

// With a `uid` among the values, only that conversation is checked.
export async function check(progress, result, values, body, signal) {
  fill(result);
  const report = await watched(progress, words, "verify", values, { signal, body });
  fill(result, report ? (values.uid ? ofOne : ofAll)(report) : el("p", {}, "The check was cancelled, so it proves nothing."));
  result.scrollIntoView({ block: "nearest" });
}

const problems = (list, uid) =>
  el("ul", {}, list.map(({ version, what }) =>
    el("li", {}, version != null && [uid ? link("session", { uid, at: version }, `Event ${version}`) : `Event ${version}`, ": "], what)));

const ofTheStore = (report) =>
  report.problems.length > 0 &&
  notice("red", el("strong", {}, "The check of the store's own records failed. "),
    "They are damaged, or the checkpoint or witnesses that were given do not bear them out. Give this to whoever runs Turnlog:",
    problems(report.problems));

const limits = (report) =>
  report.unchecked.length > 0 && [el("h2", {}, "What this does not show"), el("ul", {}, report.unchecked.map((note) => el("li", {}, note)))];

function ofOne(report) {
  const [own] = report.damaged;
  const verdict = report.quarantined.length ? "It has not changed since it was quarantined." : "No problem was found in this conversation.";
  return [
    own
      ? notice("red", el("strong", {}, "This conversation is damaged. "), WHAT_TO_DO, problems(own.problems, own.uid))
      : notice(report.ok ? "green" : "", el("strong", {}, verdict), " It was checked on ", time(report.time), ". ",
          link("verify", {}, "Verify the whole store"), report.checkpoint_size == null && " against a checkpoint to see that nothing was taken away."),
    ofTheStore(report),
  ];
}

function ofAll(report) {
  const signers = report.attestations.map(({ kind, by, time: when }) =>
    el("div", {}, kind === "witness" ? "The witness " : "The timestamp authority ", name(by), " signed on ", time(when), "."));
  const section = (title, total, list, ...intro) =>
    total > 0 && [el("h2", {}, title), el("p", {}, intro), rows(list), total > list.length && quiet(`These are the first ${list.length} of ${number(total)}.`)];
  const size = report.checkpoint_size;
  return [
    notice(report.ok ? "green" : "red", el("strong", {}, report.ok ? "Verified: no problem was found." : "Verification failed.")),
    ofTheStore(report),
    el("dl", {},
      fact("Checked", `${counted(report.sessions, "conversation")} and ${counted(report.events, "event")}`),
      fact("Checked on", time(report.time)),
      fact("Checkpoint", size == null ? "None was given." : `It covers the first ${counted(size, "event")}.`),
      fact("Witnesses", signers.length ? signers : "No witness's signature was checked."),
      report.existed_by && fact("Existed by", time(report.existed_by), ", according to them"),
      fact("Damaged", counted(report.damaged_count, "conversation")),
      fact("Quarantined", counted(report.quarantined_count, "conversation"))),
    section("Damaged conversations", report.damaged_count, report.damaged.map((each) => row(each, quiet(`Uid: ${each.uid}`), problems(each.problems, each.uid))), WHAT_TO_DO),
    section("Quarantined conversations", report.quarantined_count, report.quarantined.map((each) => row(each)), "Their damage is on record, and they are out of use."),
    limits(report),
    el("p", {}, button("Download this report", (node) =>
      save("verification.txt", new Blob([`Times are in ${ZONE}.\n\n${node.closest("[role=status]").innerText.replace(node.innerText, "")}`])))),
  ];
}
