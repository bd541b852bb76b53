import { act, counted, el, fill, heading, link, name, notice, quiet } from "./elements.js";
import { conversationLink, holdText, listOf, row, rows } from "./rows.js";
import { attempt, button, download, get, watched } from "./server.js";
import { whileShown } from "./watching.js";

const CAUSES = { hold: "a legal hold", retention: "the minimum retention" };

export async function personPage({ show, signal, go }, { subject }) {
  const page = await get("list", { subject }, { signal });
  const personal = (page.holds ?? []).map((hold) => el("li", {}, holdText(hold)));
  const [apart, holds, erasures] = [el("div"), el("div", {}, el("ul", {}, personal)), el("div")];
  const exported = el("div", { role: "status" });
  let hasQuarantined = false;
  const exportAll = async () => {
    const headers = await download(`access-${subject}.zip`, "access-export", { subject }, { body: {} });
    const damaged = Number(headers.get("Turnlog-Damaged"));
    fill(exported, damaged
      ? notice("red", `The export is incomplete. Damaged conversations that were left out: ${damaged}. The page Verify names them. The rest was downloaded, and is on record.`)
      : notice("green", "The export was downloaded, and is on record. Unzip it and read index.html before you send it."),
      hasQuarantined && notice("amber", "It lists the quarantined conversations, but has none of their messages."));
  };
  show(
    subject,
    quiet("Person"),
    el("div", { class: "title" }, heading(name(subject)), button("Download access export", exportAll)),
    el("p", {}, link("activity", { subject }, "Who has read or changed this person's conversations")),
    exported,
    el("h2", {}, "Legal holds"), !page.holds && notice("red", "The record of holds is damaged. Use the page Verify."), holds,
    el("h2", {}, "Erasures"), erasures,
    el("h2", {}, "Conversations"), apart,
    page.rows.length ? listOf(page, subject, signal) : quiet("This person has no conversation in use."),
  );

  // Nothing links an erased conversation to its person, so this goes through all of them.
  async function look() {
    const fates = await watched(erasures, () => "Looking among erased conversations…", "fates", { subject }, { signal });
    if (!fates) return fill(erasures, quiet("You cancelled the search for erasures."), button("Look again", look));
    const own = fates.held.flatMap((about) =>
      about.holds.filter(({ on }) => on !== "person").map((hold) => el("li", {}, conversationLink(about), ": ", holdText(hold))),
    );
    fill(holds, personal.length + own.length ? el("ul", {}, personal, own) : page.holds && quiet("No legal hold is in force."));
    const which = ({ uid, session_id: id }) => conversationLink({ uid, id });
    const records = [
      ...fates.erased.map((each) => el("li", {}, which(each), " was erased ", act(each))),
      ...fates.kept.map((each) =>
        el("li", {}, which(each), ` was kept because of ${CAUSES[each.cause] ?? `being ${each.cause}`}. Its erasure was asked for `, act(each)),
      ),
    ];
    fill(
      erasures,
      records.length ? el("ul", {}, records) : quiet("No erasure of this person's conversations is on record."),
      fates.unknown > 0 &&
        notice("red", `Because of damage, nobody can tell whether ${counted(fates.unknown, "other conversation")} belonged to this person.`),
    );
    hasQuarantined = fates.apart.some(({ quarantine }) => quarantine);
    const listed = new Set(page.rows.map(({ uid }) => uid));
    const unlisted = fates.apart.filter(({ uid }) => !listed.has(uid));
    fill(apart, unlisted.length > 0 && rows(unlisted.map((about) => row(about))));
    if (!page.rows.length && !unlisted.length && !records.length && !personal.length && !fates.unknown) {
      fill(exported, notice("", "The store has no record of anyone by exactly this name."));
    }
  }
  attempt(look);
  const standing = ({ holds: all, rows: some }) => JSON.stringify([all, some.map((each) => [each.uid, each.holds, each.redactions]).sort()]);
  whileShown(holds, signal, async () => {
    if (standing(await get("list", { subject }, { signal })) !== standing(page)) go(location.hash, { replace: true });
  });
}
