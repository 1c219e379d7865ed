"use strict";
// Every text from the server goes in through `append`, which never reads markup.

const byId = (id) => document.getElementById(id);
const sorting = new Map();
let testSets = [];
let refreshTimer;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

async function api(route, options = {}) {
  const response = await fetch(`api/${route}`, options);
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.detail ?? `the server answered ${response.status}`);
  return answer;
}

function formatted(value, column) {
  if (value == null) return "–";
  if (column.unit === "fraction") return (100 * value).toFixed(1);
  return Math.abs(value) >= 1e6 ? value.toExponential(2) : value.toFixed(Math.abs(value) >= 1 ? 2 : 3);
}

const titleOf = (column) => (["fraction", ""].includes(column.unit) ? column.title : `${column.title} (${column.unit})`);
const when = (entry) => entry.submitted.slice(0, 16).replace("T", " ");

function scoreColumn(column, share, entries, prefix = "") {
  const value = (entry) => entry[share]?.[column.name];
  const known = entries.map(value).filter((each) => each != null);
  const best = column.ranked && known.length ? Math[column.higher_is_better ? "max" : "min"](...known) : null;
  return {
    title: prefix + titleOf(column),
    value,
    descending: column.higher_is_better,
    cell: (entry) => element("td", best != null && value(entry) === best ? "best" : "", formatted(value(entry), column)),
  };
}

function textColumn(title, value, aside = () => "") {
  const cell = (entry) => element("td", "text", value(entry), element("small", "", aside(entry)));
  return { title, value, cell, isText: true };
}

const plainColumn = (title, value) => ({ title, value, cell: (entry) => element("td", "", value(entry)) });

function compare(a, b, descending) {
  if (a == null || b == null) return (a == null) - (b == null);
  return (typeof a === "string" ? a.localeCompare(b) : a - b) * (descending ? -1 : 1);
}

function sortableTable(key, columns, entries) {
  const holder = element("div", "scroll");
  function draw() {
    const order = sorting.get(key);
    const chosen = columns.find((column) => column.title === order?.title);
    const rows = [...entries];
    if (chosen) rows.sort((a, b) => compare(chosen.value(a), chosen.value(b), order.descending));
    const heads = columns.map((column, place) => {
      const head = element("th", column.isText ? "text" : "", element("button", "", column.title));
      if (column === chosen) head.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
      head.onclick = () => {
        sorting.set(key, { title: column.title, descending: column === chosen ? !order.descending : column.descending });
        draw();
        holder.querySelectorAll("th button")[place].focus();
      };
      return head;
    });
    const body = rows.map((entry) => element("tr", "", ...columns.map((column) => column.cell(entry))));
    holder.replaceChildren(element("table", "", element("thead", "", element("tr", "", ...heads)), element("tbody", "", ...body)));
  }
  draw();
  return holder;
}

function section(testSet) {
  const { entries, columns } = testSet;
  const isPrivate = testSet.ranked_by === "private";
  const share = `${Math.round(100 * (isPrivate ? testSet.private_share : 1 - testSet.private_share))}%`;
  const remark = (testSet.closed ? "Closed." : "Open for submissions.") +
    (testSet.private_share ? ` Scores are on the ${testSet.ranked_by} ${share} of the test set.` : "");
  const shown = [
    plainColumn("#", (entry) => entry.rank),
    textColumn("Submission", (entry) => entry.name, (entry) => [entry.team ?? "Baseline", ...Object.values(entry.details)].join(" · ")),
    ...columns.map((column) => scoreColumn(column, isPrivate ? "private_metrics" : "metrics", entries)),
    ...(isPrivate ? [scoreColumn(columns[0], "metrics", entries, "Public ")] : []),
    plainColumn("Submitted (UTC)", when),
  ];
  const table = entries.length ? sortableTable(`board ${testSet.name}`, shown, entries) : element("p", "", "Nothing has been scored yet.");
  return element("section", "", element("h2", "", testSet.name), element("p", "aside", remark), table);
}

async function showLeaderboard() {
  try {
    const board = await api("leaderboard");
    document.title = byId("title").textContent = board.title;
    testSets = board.test_sets;
    byId("leaderboard-view").replaceChildren(...testSets.map(section));
    const select = byId("form").elements.test_set;
    const chosen = select.value;
    select.replaceChildren(...testSets.filter((each) => !each.closed).map((each) => new Option(each.name, each.name, false, each.name === chosen)));
  } catch (error) {
    byId("leaderboard-view").replaceChildren(element("p", "bad", `The leaderboard could not be loaded: ${error.message}.`));
  }
}

const authorised = () => ({ headers: { Authorization: `Bearer ${byId("token").value.trim()}` } });

function say(text, className = "") {
  byId("message").replaceChildren(element("span", className, text));
}

function outcome(entry) {
  const columns = testSets.find((each) => each.name === entry.test_set)?.columns ?? [];
  const listed = (scores) => columns.map((column) => `${titleOf(column)} ${formatted(scores[column.name], column)}`).join(", ");
  if (!entry.metrics) return entry.reason ?? "";
  return listed(entry.metrics) + (entry.private_metrics ? `\nPrivate: ${listed(entry.private_metrics)}` : "");
}

async function showHistory() {
  clearTimeout(refreshTimer);
  const history = await api("submissions", authorised());
  const left = Object.entries(history.quota_left).map(([name, each]) => `${name}, ${each.today} today and ${each.total} in all`);
  const columns = [
    textColumn("Submission", (entry) => entry.name, (entry) => `${entry.test_set} · ${when(entry)}`),
    textColumn("Status", (entry) => entry.status, outcome),
  ];
  byId("history").replaceChildren(
    element("h2", "", `Submissions of ${history.team}`),
    element("p", "aside", `Left: ${left.join("; ")}. A file may have ${history.upload_limit / 2 ** 20} MiB. A refused one uses no quota.`),
    sortableTable("history", columns, history.submissions),
  );
  if (history.submissions.some((each) => ["queued", "scoring"].includes(each.status))) {
    refreshTimer = setTimeout(() => showHistory().catch(() => {}), 1000);
  }
  return history;
}

async function submit(event) {
  event.preventDefault();
  const form = new FormData(event.target);
  byId("send").disabled = true;
  try {
    const history = await showHistory();
    if (form.get("file").size > history.upload_limit) throw new Error("the file is larger than the limit");
    if (!history.quota_left[form.get("test_set")]?.today) throw new Error("your team has no quota left on this test set");
    say("Uploading…");
    await api("submissions", { method: "POST", body: form, ...authorised() });
    say("Received. Its outcome will appear below.");
    showHistory().catch(() => {});
  } catch (error) {
    say(`Not submitted: ${error.message}.`, "bad");
  }
  byId("send").disabled = false;
}

function route() {
  const view = location.hash === "#submit" ? "submit" : "leaderboard";
  for (const link of document.querySelectorAll("nav a")) {
    const isShown = link.hash === `#${view}`;
    byId(`${link.hash.slice(1)}-view`).hidden = !isShown;
    if (isShown) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  showLeaderboard();
}

byId("form").onsubmit = submit;
byId("token").onchange = () => showHistory().then(() => {}, (error) => {
  byId("history").replaceChildren(element("p", "bad", `${error.message}.`));
});
window.onhashchange = route;
route();
