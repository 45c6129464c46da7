// The page works without this script, which only keeps a view fresh and says what is going on.
"use strict";

const REFRESH_MS = 10000;
const live = document.getElementById("live");
const pause = document.getElementById("pause");
const notice = document.getElementById("notice");

function say(text, kind = "") {
  notice.textContent = text;
  notice.className = kind;
}

// Replacing the view would lose the reader's selection.
function isSelecting() {
  return !getSelection().isCollapsed && live.contains(getSelection().anchorNode);
}

function replaceView(fresh) {
  const focused = live.contains(document.activeElement) && document.activeElement.href;
  const scrolled = [...live.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  live.replaceChildren(...fresh.getElementById("live").childNodes);
  live.querySelectorAll(".scroll").forEach((box, n) => (box.scrollLeft = scrolled[n] ?? 0));
  [...live.querySelectorAll("a")].find((a) => a.href === focused)?.focus({ preventScroll: true });
  document.getElementById("as-of").replaceWith(fresh.getElementById("as-of"));
}

async function refresh() {
  if (document.hidden || pause.checked || isSelecting()) return;
  let trouble = "the service does not answer";
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_MS) });
    if (reply.status === 401) return location.reload();
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.ok) {
      replaceView(fresh);
      return say("");
    }
    trouble = fresh.getElementById("problem")?.dataset.detail ?? `the reply was ${reply.status}`;
  } catch {
    // The reader is told below, and the next refresh tries again.
  }
  const asOf = document.getElementById("as-of").textContent;
  say(`This view is from ${asOf}, and could not be updated: ${trouble}.`, "stale");
}

if (live) {
  pause.parentElement.hidden = false;
  setInterval(refresh, REFRESH_MS);
  document.addEventListener("visibilitychange", refresh);
}

// A count or a plan can take a while. "pageshow" also fires on coming back to a view.
addEventListener("submit", () => say("Working…", "busy"));
addEventListener("pageshow", () => say(""));

addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
