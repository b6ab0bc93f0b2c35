// The console works without this script. It adds ages, live updates, and a few comforts.

const content = document.getElementById("content");

// Ages are counted on the server's clock, which set the times.
const skew = Number(document.body.dataset.now) - Date.now();

function age(seconds) {
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)}m`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)}h`;
  return `${Math.floor(seconds / 86400)}d`;
}

function showAges(root) {
  for (const time of root.querySelectorAll("time")) {
    const seconds = Math.round((Date.now() + skew - Date.parse(time.dateTime)) / 1000);
    const text = seconds < -5 ? `in ${age(-seconds)}` : `${age(Math.max(seconds, 0))} ago`;
    if (time.textContent !== text) time.textContent = text;
  }
}

showAges(document);
setInterval(() => document.hidden || showAges(document), 1000);

// morph makes the children of one element like those of another, and keeps the nodes that it can. So focus, scroll
// positions, selections and typed text stay. An element with an id is only ever matched with the same id, so that a
// button never turns into another under the visitor's finger.
function morph(element, wanted) {
  const wantedIds = new Set(Array.from(wanted.children, (child) => idOf(child)));
  const byId = new Map();
  for (const child of Array.from(element.children)) {
    if (!wantedIds.has(idOf(child)) && idOf(child)) child.remove();
    else if (idOf(child)) byId.set(idOf(child), child);
  }
  let next = element.firstChild;
  for (const model of Array.from(wanted.childNodes)) {
    const match = idOf(model) ? byId.get(idOf(model)) : firstLike(model, next);
    if (!match) {
      element.insertBefore(model, next);
      continue;
    }
    byId.delete(idOf(model));
    // Moving an element takes its focus away, so what stands before it moves instead, and is matched or removed later.
    while (next !== match) {
      const passed = next;
      next = next.nextSibling;
      element.append(passed);
    }
    update(match, model);
    next = match.nextSibling;
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

// A form's property "id" would be its field of that name.
function idOf(node) {
  return node.getAttribute?.("id");
}

// firstLike looks past white space, but past no other element.
function firstLike(model, node) {
  if (model instanceof Element && node instanceof Text) node = node.nextElementSibling;
  return node?.nodeName === model.nodeName && !idOf(node) ? node : null;
}

function update(node, model) {
  if (node.isEqualNode(model)) return;
  if (!(node instanceof Element)) {
    node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morph(node, model);
}

// The server sends something at least every half minute, unless an agent is very slow to list its nodes.
const silenceLimit = 60_000;
let stream, timer, failures = 0;

function showState(state) {
  document.body.dataset.state = state;
  document.getElementById("live").textContent = state;
  document.getElementById("offline").hidden = state !== "Offline";
}

function disconnect() {
  stream?.close();
  clearTimeout(timer);
}

function expectMore() {
  clearTimeout(timer);
  timer = setTimeout(reconnect, silenceLimit);
}

function connect() {
  disconnect();
  // Over HTTP/1.1 a browser has six connections to a host, for all of its tabs.
  if (document.hidden) return;
  if (!failures) showState("Connecting");
  stream = new EventSource(document.body.dataset.live);
  stream.addEventListener("content", (event) => {
    const template = document.createElement("template");
    template.innerHTML = JSON.parse(event.data);
    showAges(template.content);
    morph(content, template.content);
    failures = 0;
    showState("Live");
    expectMore();
  });
  stream.addEventListener("ping", expectMore);
  stream.addEventListener("error", reconnect);
  expectMore();
}

async function reconnect() {
  disconnect();
  showState("Offline");
  timer = setTimeout(connect, Math.min(500 * 2 ** failures++, 10_000) * (1 + Math.random() / 2));
  // An EventSource does not say why it ended. If the token or the page is gone, the server has a page that does.
  const response = await fetch(location.href, { method: "HEAD", signal: AbortSignal.timeout(5000) }).catch(() => null);
  if ([401, 403, 404].includes(response?.status)) location.reload();
}

if (document.body.dataset.live) {
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", disconnect);
  connect();
}

// A confirmation carries out the plan on the page, which is no longer what the options say.
document.getElementById("options")?.addEventListener("input", () => {
  const confirm = document.getElementById("confirm");
  if (!confirm) return;
  confirm.querySelector("button").disabled = true;
  document.getElementById("outdated").hidden = false;
});

// A plan can take seconds.
addEventListener("submit", (event) => event.submitter?.setAttribute("aria-busy", "true"));

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu.contains(except)) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

addEventListener("pointerdown", (event) => closeMenus(event.target));
addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
