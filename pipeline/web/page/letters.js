// The open dead letters, with replay and discard.

import { byId, html, show } from "./dom.js";
import { count, sentence } from "./words.js";
import { Silence, ask, keepFresh } from "./worker.js";

// Changes come from the store and records from Kafka, so each list outlives the other's outage.
const KINDS = { changes: "dead changes", records: "unreadable records" };
const lists = { changes: null, records: null };
let reason = "";
let lastCounts = null;

// Listing records reads a whole topic, so we do it seldom, and when the status suggests a difference.
const refreshers = [keepFresh(() => refresh("changes"), 5000), keepFresh(() => refresh("records"), 30_000)];
const refreshAll = () => refreshers.forEach((refreshNow) => refreshNow());

export function followLetters({ healthy, replicas, unreadable_records }) {
  const counts = String([healthy, unreadable_records, replicas.map((replica) => replica.dead_letters)]);
  if ((lastCounts !== null && counts !== lastCounts) || Object.values(lists).some((list) => list?.error)) refreshAll();
  lastCounts = counts;
}

async function refresh(kind) {
  const query = new URLSearchParams({ kind, reason });
  lists[kind] = await ask(`page/dead-letters?${query}`).catch((error) => ({
    error: error.message,
    // Like the rest of the page, keep what a silent worker said last.
    letters: (error instanceof Silence && lists[kind]?.letters) || [],
  }));
  draw();
}

function draw() {
  const known = Object.entries(lists).filter(([, list]) => list);
  const rows = known.flatMap(([kind, list]) => list.letters.map((letter) => row(letter, kind)));
  const complete = Object.values(lists).every((list) => list && !list.error);
  const replica = known.map(([, list]) => list.replica).find((name) => name !== undefined);
  if (replica !== undefined) {
    const scope = replica ? `Replica ${replica}, and unreadable records.` : "Unreadable records only: this worker has no store.";
    show(byId("letters-scope"), `${scope} For ${replica ? "another" : "a"} replica, open one of its workers.`);
  }
  byId("letters-tools").hidden = rows.length === 0 && !byId("reason").value;
  show(
    byId("letters"),
    known.map(([kind, { error, more, letters }]) => [
      error && html("p", { class: "outcome problem" }, `The ${KINDS[kind]} cannot be listed. `, sentence(error)),
      more && html("p", { class: "quiet" }, `Only the first ${letters.length} ${KINDS[kind]} are shown.`),
    ]),
    rows.length > 0 && html("ul", { class: "card rows" }, rows),
    rows.length === 0 && complete && html("p", { class: "quiet" }, reason ? "None has such a reason." : "None is open."),
  );
}

function row(letter, kind) {
  const name = kind === "records" ? `Record ${letter.origin}` : `${letter.type} ${letter.id}`;
  const facts = [letter.op, letter.version && `version ${letter.version}`, count(letter.attempts, "attempt")];
  const button = (action, label) => html("button", { "data-action": action, "aria-label": `${label} ${name}` }, label);
  return html("li", { class: "letter", "data-key": letter.letter_id, "data-kind": kind },
    html("div", {},
      html("h3", {}, name),
      html("p", { class: "quiet" }, facts.filter(Boolean).join(", ")),
    ),
    html("div", {},
      html("p", { class: "reason" }, letter.reason),
      letter.record_value && html("pre", { class: "quiet" },
        letter.record_value,
        letter.bytes_left_out > 0 && `… and ${count(letter.bytes_left_out, "more byte")}`,
      ),
    ),
    html("div", { class: "buttons" }, button("replay", "Replay"), button("discard", "Discard")),
  );
}

const ACTIONS = {
  replay: { verb: "Replay", done: "Replayed", consequence: "Each is tried afresh. What fails again comes back here." },
  discard: { verb: "Discard", done: "Discarded", consequence: "This cannot be undone. The replica stays as it is now." },
};

const total = ({ changes, records }) => count(changes + records, "dead letter");

async function act(action, letter) {
  const { verb, done, consequence } = ACTIONS[action];
  const send = (order) => ask(`page/dead-letters/${action}`, order);
  const order = letter ? { letter_ids: [letter.dataset.key], kind: letter.dataset.kind } : { all: true, reason };
  if (!letter || action === "discard") {
    const what = letter ? letter.querySelector("h3").textContent : total(await send({ ...order, dry_run: true }));
    if (!(await confirmed(verb, what, consequence))) return;
  }
  const handled = await send(order);
  const tooLarge = handled.truncated ? ` Too large to replay: ${count(handled.truncated, "record")}.` : "";
  tell(tooLarge ? "notice" : "good", `${done} ${total(handled)}.${tooLarge}`);
  // The button is about to go, and the keyboard's place would go with it.
  byId("letters-title").focus({ preventScroll: true });
  refreshAll();
}

function confirmed(verb, what, consequence) {
  const dialog = byId("confirm");
  show(byId("question"), `${verb} ${what}?`);
  show(byId("consequence"), consequence);
  show(byId("proceed"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

const tell = (tone, text) => show(byId("letters-outcome"), html("span", { class: `outcome ${tone}` }, sentence(text)));

byId("dead-letters").addEventListener("click", async ({ target, currentTarget: section }) => {
  if (!target.dataset.action || section.ariaBusy) return;
  section.ariaBusy = "true";
  show(byId("letters-outcome"));
  await act(target.dataset.action, target.closest(".letter")).catch((error) => tell("problem", error.message));
  section.ariaBusy = null;
});

byId("reason").addEventListener("input", ({ target }) => {
  reason = target.value;
  refreshAll();
});
