// The open dead letters: this replica's or another's, filtered, a page at a time.

import { byId, html, show } from "./dom.js";
import { NOUNS, actOnAll, actOnOne } from "./letter-actions.js";
import { lettersAddress, objectLink } from "./links.js";
import { count, number, sentence } from "./words.js";
import { NotReady, Silence, ask, keepFresh } from "./worker.js";

const FILTERS = { type: "letters-type", id: "letters-id", reason: "reason" };

// Changes come from the store and records from Kafka, so each list outlives the other's outage.
const lists = { changes: null, records: null };
const skips = { changes: 0, records: 0 };
// The replica that the address names. Null is the worker's own.
let replica = null;
let filter = {};
let report = null;
let lastSigns = null;
let requests = 0;

// Listing records reads a whole topic, so we do it seldom, and when the status suggests a difference.
const refreshers = {
  changes: keepFresh(() => refresh("changes"), 5000),
  records: keepFresh(() => refresh("records"), 30_000),
};
const refreshAll = () => Object.values(refreshers).forEach((refreshNow) => refreshNow());
const unknownKinds = () => Object.keys(lists).filter((kind) => lists[kind]?.error);

export function followLetters(latest) {
  report = latest;
  const { findings, replicas, sinks, types, unreadable_records } = report;
  const signs = String([unreadable_records, [...replicas, ...sinks].map((one) => one.dead_letters), findings.map((one) => one.cause)]);
  if ((lastSigns !== null && signs !== lastSigns) || unknownKinds().length > 0) refreshAll();
  lastSigns = signs;
  show(byId("letters-types"), [...new Set(types.map((type) => type.name))].map((value) => html("option", { value })));
  drawScope();
}

function queryFor(kind) {
  return String(new URLSearchParams({ kind, ...filter, skip: skips[kind], ...(kind === "changes" && replica && { replica }) }));
}

async function refresh(kind) {
  const [query, skip, request] = [queryFor(kind), skips[kind], ++requests];
  const answer = await ask(`page/dead-letters?${query}`).catch((error) => ({
    // Like the rest of the page, keep what a silent worker said last.
    ...(error instanceof Silence && lists[kind]?.query === query ? lists[kind] : { letters: [] }),
    error: error.message,
    starting: error instanceof NotReady,
  }));
  const before = lists[kind];
  if (query !== queryFor(kind) || before?.request > request) return;
  if (!answer.error && answer.letters.length === 0 && skip > 0) {
    // The page has been emptied, so go to the last one that is left.
    skips[kind] = Math.max(0, Math.ceil(answer.matching / answer.limit) - 1) * answer.limit;
    return refresh(kind);
  }
  lists[kind] = { ...answer, query, skip, request };
  if (before?.query === query && hasNews(before, answer)) tell(null);
  draw();
}

/** Whether the last outcome would now stand above letters that it says nothing about. */
function hasNews(before, now) {
  if (now.error || before.error) return !now.error;
  const identity = ({ receipt, attempts }) => `${receipt} ${attempts}`;
  const seen = new Set(before.letters.map(identity));
  return now.matching > before.matching || now.letters.some((letter) => !seen.has(identity(letter)));
}

// Until its answer comes, a replica that the address names may be another's.
const isReadOnly = () => lists.changes?.read_only ?? replica !== null;

function draw() {
  const known = Object.entries(lists).filter(([, list]) => list);
  const any = known.some(([, list]) => list.letters.length > 0);
  const complete = Object.entries(lists).every(([kind, list]) => list?.query === queryFor(kind) && !list.error);
  const conditions = Object.keys(filter);
  const none = conditions.length === 0 ? "None is open." : String(conditions) === "reason" ? "None has such a reason." : "None matches.";
  drawScope();
  // They must not vanish under the hands of someone who clears a filter.
  const inUse = conditions.length > 0 || document.activeElement?.matches("#letters-tools input");
  byId("letters-tools").hidden = !any && !inUse;
  byId("letters-all").hidden = isReadOnly();
  for (const button of byId("letters-all").children) button.disabled = !any;
  show(
    byId("letters"),
    known.some(([, list]) => list.starting) && html("p", { class: "quiet" }, "They are shown once this worker has started."),
    known.map(([kind, list]) => [
      list.error && !list.starting && html("p", { class: "outcome problem" }, `The ${NOUNS[kind]}s cannot be listed. `, sentence(list.error)),
      (list.more || list.skip > 0) && list.letters.length > 0 && pager(kind, list),
      list.letters.length > 0 && html("ul", { class: "card rows", "data-key": `${kind} ${list.skip}` },
        list.letters.map((letter) => row(letter, kind, list.read_only)),
      ),
    ]),
    !any && complete && html("p", { class: "quiet" }, none),
    !any && lists.records?.error && lists.changes && !lists.changes.error && lists.changes.replica
      && html("p", { class: "quiet" }, conditions.length === 0 ? "No dead change is open." : "No dead change matches."),
  );
}

function drawScope() {
  const { replica: shown = replica, read_only } = lists.changes ?? {};
  const names = [...new Set([...(report?.replicas ?? []).map((one) => one.name), shown ?? ""])].sort();
  show(byId("letters-replica"), names.length > 1 && (lists.changes || replica) && html("select", { "aria-label": "Whose dead letters" },
    names.map((name) => html("option", { value: name, "data-key": name }, name || "This worker")),
  ));
  const select = byId("letters-replica").firstChild;
  if (select && select.value !== (shown ?? "")) select.value = shown ?? "";
  if (read_only === undefined) return show(byId("letters-scope"));
  const scope = shown ? `Replica ${shown}, and unreadable records.` : "Unreadable records only: this worker has no store.";
  show(byId("letters-scope"), scope, read_only && whereToAct(shown));
}

function whereToAct(name) {
  const worker = report?.workers.find((one) => one.replica === name && one.live && /^https?:\/\//.test(one.url));
  return [
    " Its changes are shown from the topic's copy. To replay or discard them, open ",
    worker ? html("a", { href: `${worker.url.replace(/\/$/, "")}/${lettersAddress(name)}` }, "one of its workers") : "one of its workers",
    sentence(" or run `restock dlq` with its settings."),
  ];
}

function pager(kind, { skip, letters, limit, more, matching, counted_all }) {
  const button = (label, to, possible) =>
    html("button", { "data-kind": kind, "data-skip": possible && to, "aria-disabled": String(!possible) }, label);
  return html("nav", { class: "pager", "data-key": kind, "aria-label": `Pages of ${NOUNS[kind]}s` },
    html("p", { class: "quiet" },
      `${number(skip + 1)} to ${number(skip + letters.length)} of ${counted_all ? "" : "more than "}${count(matching, NOUNS[kind])}`,
    ),
    button("Previous", Math.max(0, skip - limit), skip > 0),
    button("Next", skip + limit, more),
  );
}

function row(letter, kind, readOnly) {
  const inSink = letter.sink ? ` in sink ${letter.sink}` : "";
  const name = kind === "records" ? `Record ${letter.origin}` : `${letter.type} ${letter.id}${inSink}`;
  const facts = [
    letter.op,
    letter.version && `version ${letter.version}`,
    count(letter.attempts, "attempt"),
    letter.truncated && "too large to replay",
  ];
  const button = (action, label, disabled) => html("button", { "data-action": action, "aria-label": `${label} ${name}`, disabled }, label);
  return html("li", { class: "letter", "data-key": letter.letter_id, "data-receipt": letter.receipt, "data-kind": kind },
    html("div", {},
      // The lookup shows the copies of the worker's own replica.
      html("h3", {}, kind === "records" || readOnly ? name : [objectLink(letter.type, letter.id), inSink]),
      html("p", { class: "quiet" }, facts.filter(Boolean).join(", ")),
    ),
    html("div", {},
      html("p", { class: "reason" }, letter.reason),
      letter.record_value && html("pre", { class: "quiet" },
        letter.record_value,
        letter.bytes_left_out > 0 && `… and ${count(letter.bytes_left_out, "more byte")}`,
      ),
    ),
    !readOnly && html("div", { class: "buttons" }, button("replay", "Replay", letter.truncated), button("discard", "Discard")),
  );
}

function tell(outcome) {
  show(byId("letters-outcome"), outcome && html("span", { class: `outcome ${outcome.tone}` }, sentence(outcome.text)));
}

async function act(action, letter) {
  const pressed = document.activeElement;
  tell(null);
  const outcome = await (letter
    ? actOnOne(action, letter.querySelector("h3").textContent, { ...letter.dataset })
    : actOnAll(action, filter, unknownKinds()));
  if (!outcome) return;
  // First the list as the action left it, so that only later news takes the outcome away.
  await Promise.all(outcome.kinds.map(refresh));
  tell(outcome);
  // The button has gone, and the keyboard's place with it, unless the reader has moved on meanwhile.
  if ([pressed, document.body].includes(document.activeElement)) byId("letters-title").focus({ preventScroll: true });
}

function startOver() {
  const typed = Object.entries(FILTERS).map(([name, id]) => [name, name === "reason" ? byId(id).value : byId(id).value.trim()]);
  filter = Object.fromEntries(typed.filter(([, value]) => value));
  skips.changes = skips.records = 0;
  tell(null);
  refreshAll();
}

function followAddress(hash) {
  const [section, query] = hash.split("?");
  if (section !== "#dead-letters") return;
  const named = new URLSearchParams(query).get("replica") || null;
  if (named !== replica) [replica, lists.changes] = [named, null];
  // A filter that was left behind would hide what the link has promised.
  for (const id of Object.values(FILTERS)) byId(id).value = "";
  startOver();
  draw();
  byId("dead-letters").scrollIntoView();
}

byId("dead-letters").addEventListener("click", async ({ target, currentTarget: section }) => {
  const { action, kind, skip } = target.dataset;
  if (skip) {
    skips[kind] = Number(skip);
    tell(null);
    refreshers[kind]();
  } else if (action && !section.ariaBusy) {
    section.ariaBusy = "true";
    await act(action, target.closest(".letter")).finally(() => (section.ariaBusy = null));
  }
});

byId("letters-tools").addEventListener("input", startOver);
byId("letters-replica").addEventListener("change", ({ target }) => (location.hash = lettersAddress(target.value)));
addEventListener("hashchange", () => followAddress(location.hash));
// A link to the present address brings no hashchange.
addEventListener("click", ({ target }) => target.matches(".to-letters") && target.hash === location.hash && followAddress(location.hash));
followAddress(location.hash);
