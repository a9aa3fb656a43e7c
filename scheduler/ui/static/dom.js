// Views describe the page with `h`, and `patch` changes only what differs, so that focus, typing and scrolling survive
// each update. A string can only ever become a text node or an attribute's value.

const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Spell out control characters and direction marks, which could make one name look like another. */
const printable = (text) =>
  String(text).replace(INVISIBLE, (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`);

/** `h("p.note", {title}, children...)`. The properties may be left out, and so may any child that is false or null. */
function h(selector, ...children) {
  const first = children[0];
  const props = first?.constructor === Object && !first.selector ? children.shift() : {};
  return { selector, props, children: children.flat(Infinity).filter((child) => child || child === 0) };
}

function patch(parent, children) {
  let node = parent.firstChild;
  for (const child of children) {
    if (
      !node ||
      node.view?.selector !== child.selector ||
      node.view?.props.key !== child.props?.key ||
      (!child.selector && node.nodeType !== Node.TEXT_NODE)
    ) {
      const made = child.selector ? create(child.selector) : document.createTextNode("");
      node ? node.replaceWith(made) : parent.append(made);
      node = made;
    }
    if (child.selector) update(node, child);
    else if (node.data !== printable(child)) node.data = printable(child);
    node = node.nextSibling;
  }
  while (node) [node] = [node.nextSibling, node.remove()];
}

function create(selector) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return element;
}

function update(element, view) {
  if (element.view === view) return;
  const old = element.view?.props ?? {};
  element.view = view;
  patch(element, view.children); // First, so that a select has its options before its value.
  for (const name in { ...old, ...view.props }) {
    const value = view.props[name];
    if (name === "value" && value !== undefined) element.value === String(value) || (element.value = value);
    else if (value === old[name] || name === "key") continue;
    else if (name.startsWith("on")) element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}
