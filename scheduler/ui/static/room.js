// Where is the room?

const NO_NODES = () =>
  empty("There are no nodes", "Give them with ", h("code", "-f"), ", or leave that out to follow a live cluster.");

function roomView() {
  const answer = ask("nodes");
  const inputs = [answer.data, location.hash];
  const content = (overview) =>
    overview.nodes.length ? memo("room", inputs, () => h("div.stack", room(overview))) : NO_NODES();
  return [
    heading("Where is the room?", "What pods request, against what each node can give."),
    answered(answer, "Reading the nodes…", content),
  ];
}

function room(overview) {
  const [name, matches, only] = [measure(), searched(), param("only")];
  const lacking = name === "gpu" && !only ? overview.nodes.filter((node) => !node.gpu).length : 0;
  const nodes = overview.nodes.filter(
    (node) => (Object.hasOwn(MARKS, only) ? node[only] : node[name]) && matches([node.name, ...node.in].join(" ")),
  );
  const summary = (members) =>
    totals(members, name)[1] > 0 &&
    `${MEASURES[name].amount(free(members, name))} ${name === "cpu" ? "CPUs " : name === "gpu" ? "GPUs " : ""}free`;
  const marked = Object.entries(MARKS).map(([mark, title]) => {
    const count = overview.nodes.filter((node) => node[mark]).length;
    const props = {
      "aria-pressed": String(only === mark),
      title: "Show only these nodes",
      onclick: () => go({ only: only === mark ? null : mark }),
    };
    return (
      (count > 0 || only === mark) &&
      h("button.chip", props, swatch({ [`data-${mark}`]: true }), title, h("span.count", counted(count, "node")))
    );
  });
  return [
    h(
      "div.stats",
      { role: "group", "aria-label": "Fill the map by" },
      Object.keys(MEASURES).map((each) => measureTile(overview.nodes, each)),
    ),
    card(
      null,
      h("div.toolbar", groupingChoice(overview), search("Find nodes"), h("div.chips", marked)),
      nodes.length
        ? nodeMap(overview, nodes, (node) => filled(node, name), summary)
        : empty("No node matches", "Search by a node's name, pool, zone or rack."),
      legend(
        [{ "--fill": 0 }, "Empty"],
        [{ "--fill": 0.5 }, "Half requested"],
        [{ "--fill": 1, "data-full": true }, "90% or more"],
        name === "gpu" && [{ "data-striped": true }, "All that is free is stranded"],
        lacking > 0 && [{ "data-none": true }, `${counted(lacking, "node")} with no GPU, not shown`],
      ),
    ),
  ];
}

/** A node that takes no pods has no room, and an overfilled one takes none from the others. */
const idle = (node, name) => (node[name] && isOpen(node) ? Math.max(0, node[name][1] - node[name][0]) : 0);
const held = (nodes, name) => sum(nodes, (node) => Math.min(idle(node, name), node.held?.[name] ?? 0));
const free = (nodes, name) => sum(nodes, (node) => idle(node, name)) - held(nodes, name);

function measureTile(nodes, name) {
  const [amounts, { title, amount }] = [totals(nodes, name), MEASURES[name]];
  if (!amounts[1] && name !== measure()) return null;
  const stranded = name === "gpu" && sum(nodes, (node) => Math.min(node.stranded ?? 0, free([node], name)));
  const kept = held(nodes, name);
  return h(
    "button.stat",
    { "aria-pressed": String(name === measure()), onclick: () => go({ fill: name }) },
    h("span", title, stranded > 0 && h("em", `${number(stranded)} stranded`)),
    h("b", amount(free(nodes, name)), h("small", " free")),
    bar(shareOf(amounts)),
    h("small", `${percent(shareOf(amounts))} of ${amount(amounts[1])} requested`),
    kept > 0 && h("small", `${amount(kept)} more held`),
  );
}
