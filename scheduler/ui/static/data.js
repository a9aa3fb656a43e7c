// The URL says what to show, and `ask` fetches it. Views call `ask` as they draw, and are drawn again when it answers.

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 10000;
const MOST_KEPT = 12;

const exported = JSON.parse(document.getElementById("answers").textContent);
const answers = new Map();
let asked = new Set();
let status = exported?.status ?? { state: "connecting" };
let isLost = false;

function route() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { view: view || "room", params: new URLSearchParams(query) };
}

const param = (name) => route().params.get(name);

/** The URL of this view with some parameters changed, or of another view with only these. */
function link(changes, view) {
  const params = view ? new URLSearchParams() : route().params;
  for (const [name, value] of Object.entries(changes)) {
    params.delete(name);
    for (const each of [value].flat()) if (each) params.append(name, each);
  }
  return `#/${view ?? route().view}${params.size ? "?" : ""}${String(params).replaceAll("%2F", "/")}`;
}

/** With `replace`, as for each letter of a search, Back does not return to the URL before. */
function go(changes, { replace = false } = {}) {
  replace ? location.replace(link(changes)) : location.assign(link(changes));
  draw();
}

/** `{data, error, busy}`. Unless it is `once`, the answer follows the cluster, and the old one stays until then. */
function ask(question, params = {}, { once = false } = {}) {
  if (exported) {
    const data = new Map(Object.entries(exported[question] ?? {})).get(params.name ?? "");
    return data ? { data } : { error: "this file does not hold it" };
  }
  const url = `api/${question}?${new URLSearchParams(params)}`;
  if (!answers.has(url)) answers.set(url, { due: 0, again: () => (answers.delete(url), draw()) });
  const entry = answers.get(url);
  asked.add(url);
  const isOld = once ? entry.version === undefined : entry.version !== status.version;
  if (isOld && !entry.busy && !isLost && performance.now() >= entry.due) refresh(url, entry);
  return entry;
}

async function refresh(url, entry) {
  const [version, started] = [status.version, performance.now()];
  entry.busy = new AbortController();
  entry.startedAt = Date.now();
  try {
    const reply = await fetch(url, { signal: entry.busy.signal });
    const isJson = reply.headers.get("Content-Type")?.startsWith("application/json");
    const body = isJson
      ? await reply.json()
      : { error: `berth ui answered ${reply.status}, and its terminal may say why` };
    Object.assign(entry, { version, data: reply.ok ? body : undefined, error: body.error });
  } catch {
    // Either nobody waits any more, or the connection is lost, which the poll reports.
  }
  entry.busy = null;
  entry.due = Infinity;
  draw();
  // What is slow to answer or to draw is renewed less often, so that an open page leaves the machine mostly idle.
  entry.due = entry.version === version ? performance.now() + 3 * (performance.now() - started) : 0;
}

/** After drawing: stop the work that no view waits for any more. */
function forgetUnasked() {
  for (const [url, entry] of answers) {
    if (asked.has(url)) continue;
    entry.busy?.abort();
    if (answers.size > MOST_KEPT) answers.delete(url);
  }
  asked = new Set();
}

async function poll() {
  if (!document.hidden || status.state === "connecting") {
    try {
      status = await (await fetch("api/status", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).json();
      isLost = false;
    } catch {
      isLost = true;
    }
    draw();
  }
  setTimeout(poll, POLL_MS);
}
