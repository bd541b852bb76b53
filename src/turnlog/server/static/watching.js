// Keeps an open page from going stale. Nobody asked for these requests, so a failure is left for the next one to report.
import { get } from "./server.js";

const POLL_EVERY = 3000; // milliseconds
const AT_ONCE = 50;

// Calls `look` again and again while `node` is on the screen, until `signal` ends its page.
export function whileShown(node, signal, look) {
  const quietly = () => node.isConnected && !document.hidden && look().catch(() => {});
  const timer = setInterval(quietly, POLL_EVERY);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", quietly, { signal });
  addEventListener("restored", quietly, { signal });
}

// `changed` is told how each of the `known()` conversations stands, and whether text of it has been destroyed since.
export const watch = (node, signal, known, changed) =>
  whileShown(node, signal, async () => {
    for (const all = known(); all.length; ) {
      const some = all.splice(0, AT_ONCE);
      const found = await get("briefs", { uids: some.map(({ uid }) => uid) }, { signal });
      some.forEach((before, index) => {
        const now = found[index];
        // The version cannot tell a stale answer, as damage can lower it.
        if (known().includes(before)) changed(now, now.erased !== before.erased || now.redactions !== before.redactions);
      });
    }
  });
