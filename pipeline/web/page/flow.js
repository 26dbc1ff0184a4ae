// The queues that all replicas share, then a lane for each replica, then the workers.

import { byId, html, show } from "./dom.js";
import { count, duration, number } from "./words.js";

const TONES = { current: "good", behind: "notice", filling: "notice", resyncing: "notice", unknown: "notice" };

export function showFlow({ queues, replicas, workers, unreadable_records, broker_round_trip_ms, at }) {
  const queuesOf = (name) => queues.filter((queue) => queue.replica === name);
  // Workers are heard through Kafka, so without it their silence means nothing.
  const heard = queues.some((queue) => queue.name === "cache-messages");
  show(
    byId("flow"),
    html("div", { class: "shared" },
      queuesOf(null).map(queueCard),
      !heard && html("div", { class: "card" }, figures("cache-messages", "unknown", {})),
      html("p", { class: "quiet" },
        broker_round_trip_ms === null ? "Kafka does not answer." : `Kafka answers in ${number(broker_round_trip_ms)} ms.`,
        unreadable_records > 0 && ` ${count(unreadable_records, "record")} could not be read.`,
      ),
    ),
    html("div", { class: "lanes" },
      replicas.map((replica) => lane(replica, queuesOf(replica.name), heard)),
      replicas.length === 0 && html("p", { class: "quiet" }, "No replica is known."),
    ),
  );
  const running = workers.filter((worker) => worker.live).length;
  show(byId("worker-count"), heard ? `${count(running, "worker")} running` : "Workers, as last heard");
  show(byId("workers"), workers.map((worker) => workerRow(worker, at)));
}

function lane(replica, queues, heard) {
  const behind = replica.state !== "current" && replica.backlog > 0;
  const catchUp = replica.catch_up_seconds === null ? "not catching up" : `${duration(replica.catch_up_seconds)} to go`;
  return html("section", { class: "card lane", "data-key": replica.name, "aria-label": `Replica ${replica.name}` },
    html("header", {},
      html("h3", {}, replica.name),
      html("span", { class: `signal ${TONES[replica.state] ?? "problem"}` }, replica.state, behind && `, ${catchUp}`),
      heard && html("span", { class: "quiet" }, count(replica.workers, "worker")),
    ),
    queues.map((queue) => step(queue)),
    figures("staleness", duration(replica.staleness_seconds), {
      "waiting": number(replica.waiting),
      "dead letters": marked(replica.dead_letters, replica.dead_letters > 0),
      "drift": number(replica.drift),
    }),
  );
}

const marked = (value, wrong) => html("span", { class: wrong && "signal problem" }, number(value));

const queueCard = (queue) => html("div", { class: "card", "data-key": queue.name }, step(queue));

function step(queue) {
  return figures(queue.name, [number(queue.depth), html("small", {}, " pending")], {
    "in / out per s": queue.queued_per_second !== null &&
      `${number(queue.queued_per_second)} / ${number(queue.completed_per_second)}`,
    "oldest": queue.depth ? duration(queue.oldest_seconds) : "–",
    "readers": [
      marked(queue.consumers, queue.consumers === 0 && queue.depth > 0),
      queue.workers_max > 0 && ` (${queue.workers_active}/${queue.workers_max} busy)`,
    ],
  });
}

function figures(name, headline, details) {
  const rows = Object.entries(details).filter(([, value]) => value);
  return html("div", { class: "step", "data-key": name },
    html("h4", {}, name),
    html("p", { class: "headline" }, headline),
    html("dl", {}, rows.map(([label, value]) => [html("dt", {}, label), html("dd", {}, value)])),
  );
}

function workerRow({ id, roles, replica, live, started_at, seen_at }, now) {
  const life = live ? `up for ${duration((now - started_at) / 1000)}` : `silent for ${duration((now - seen_at) / 1000)}`;
  return html("li", { "data-key": id }, html("code", {}, id), ` ${roles.join(", ")}`, replica && ` of ${replica}`, `; ${life}`);
}
