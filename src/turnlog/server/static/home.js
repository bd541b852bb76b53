import { counted, el, fill, heading, link, notice, quiet } from "./elements.js";
import { listOf, pagedRows, WHAT_TO_DO } from "./rows.js";
import { attempt, get } from "./server.js";

export async function homePage({ show, signal }) {
  const page = await get("list", {}, { signal });
  const apart = el("div");
  show(
    "Conversations",
    heading("Conversations"),
    !page.holds &&
      notice("red", el("strong", {}, "The store's own log is damaged. "), "Some legal holds may not be shown, and conversations may not open. ",
        link("verify", {}, "Verify the whole store"), ", and give the report to whoever runs Turnlog."),
    apart,
    page.rows.length ? listOf(page, null, signal) : quiet("There are no conversations to list."),
  );
  // This goes through the whole store, so the list does not wait for it.
  attempt(async () => {
    const load = (first) => get("unlisted", { first }, { signal });
    const found = await load(0);
    if (!found.total) return;
    const summary = `${counted(found.total, "conversation")} ${found.total === 1 ? "is" : "are"} damaged or quarantined, and not in this list`;
    const damaged = found.rows.some((about) => about.damage);
    fill(
      apart,
      el("details", { class: "notice red", open: damaged }, el("summary", {}, summary),
        damaged && el("p", {}, WHAT_TO_DO), pagedRows(found, "Show more of them", load)),
    );
  });
}
