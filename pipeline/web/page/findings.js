// What is wrong, and what to do about it.

import { byId, html, show } from "./dom.js";
import { count, duration, sentence } from "./words.js";

export function showFindings(report) {
  const problems = report.findings.filter((finding) => finding.severity === "problem").length;
  const verdict = report.healthy ? "Healthy" : count(problems, "problem");
  showVerdict(verdict, report.healthy ? "good" : "problem");
  show(
    byId("findings"),
    report.findings.map((finding) => card(finding, report.at)),
    report.findings.length === 0 && html("li", { class: "quiet" }, "Nothing needs your attention."),
  );
}

export function showVerdict(verdict, tone) {
  document.title = `${verdict} · Restock`;
  show(byId("verdict"), html("span", { class: `signal ${tone}` }, verdict));
}

function card({ cause, severity, since, detail, action, replica }, now) {
  return html("li", { class: `card finding ${severity}`, "data-key": `${cause} ${replica}` },
    html("div", {},
      html("h3", {}, cause.replaceAll("_", " "), replica && html("span", { class: "where" }, ` in ${replica}`)),
      html("p", {}, sentence(detail)),
      html("p", { class: "quiet" }, `A ${severity} for ${duration((now - since) / 1000)}`),
    ),
    html("div", {},
      html("h4", {}, "What to do"),
      html("p", {}, sentence(action)),
      cause === "dead_letters" && html("a", { href: "#dead-letters" }, "Go to the dead letters"),
    ),
  );
}
