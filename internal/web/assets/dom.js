// Drawing that leaves the reader's focus, selection and place alone. Names reach the page only as text nodes.
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const e = document.createElement(tag);
  if (className) e.className = className;
  e.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return e;
}

// keyed says which element of the last drawing this one stands for, wherever that is among its siblings.
function keyed(key, e) {
  e.dataset.key = key;
  return e;
}

const inUse = (node) => node.contains(document.activeElement) || (!getSelection().isCollapsed && getSelection().containsNode(node, true));

// draw gives a parent these children, and changes only what differs.
const draw = (parent, ...children) => mendChildren(parent, element("div", "", children));

function mendChildren(parent, model) {
  const identity = (node) => node.dataset?.key ?? node.nodeName;
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  const nodes = [...model.childNodes].map((wanted) => mend(spare.get(identity(wanted))?.shift(), wanted));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // A node that is moved loses focus and selection, so the others move around it.
    if (node === next || (node.parentNode === parent && inUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function mend(node, model) {
  if (!node) return model;
  if (node.isEqualNode(model)) return node;
  if (node instanceof Text) return Object.assign(node, { data: model.data });
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    if (name === "open") continue; // the reader's to fold
    if (name === "style") node.style.cssText = model.style.cssText;
    else if (model.hasAttribute(name)) node.setAttribute(name, model.getAttribute(name));
    else node.removeAttribute(name);
  }
  mendChildren(node, model);
  return node;
}

const topOf = (e) => e.getBoundingClientRect().top;
const belowHeader = (e) => topOf(e) - byId("header").offsetHeight;

// landmarks are what the reader is looking at. At the head of a list, new rows are meant to push in.
function landmarks() {
  const seen = (e) => belowHeader(e) + e.offsetHeight > 0 && topOf(e) < innerHeight;
  const rows = [...byId("rows").querySelectorAll("tbody tr")].filter(seen);
  const used = rows.filter(inUse);
  if (used.length > 0) return [used, rows];
  if (belowHeader(byId("rows")) < 0) return [rows];
  return scrollY > 0 ? [[...document.querySelectorAll(".card")].filter(seen)] : [];
}

// keepingPlace makes a change, and scrolls so that what the reader was looking at has not moved.
function keepingPlace(change) {
  const [from, focused] = [scrollY, document.activeElement];
  const offset = (e) => topOf(e) + scrollY;
  const before = landmarks().map((marks) => marks.map((e) => [e, offset(e)]));
  change();
  const shifts = before.map((marks) => marks.filter(([e]) => e.isConnected).map(([e, was]) => offset(e) - was)).find((all) => all.length > 0);
  const to = shifts ? from + shifts.sort((a, b) => a - b)[shifts.length >> 1] : Math.min(from, offset(byId("list")) - byId("header").offsetHeight);
  // A page that has become shorter would slide down.
  document.body.style.minHeight = `${to + innerHeight}px`;
  if (Math.abs(to - scrollY) >= 1) scrollTo(scrollX, to);
  if (!focused.isConnected) byId("rows").focus({ preventScroll: true });
}
