// Keeps the page up to date in place. It asks for the same page again and
// changes only what differs, so a selection, a scroll and the focus all stay.
"use strict";

const interval = 2000, retryInterval = 1000, timeout = 3000;
const stale = document.getElementById("stale");

const keyOf = node => node.nodeType === Node.ELEMENT_NODE ? node.tagName + " " + (node.id || node.dataset.key || node.dataset.title || "") : "";

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    // Even selected text, which would otherwise stay stale beside a current time.
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const unused = new Map();
  for (const child of old.childNodes) unused.set(keyOf(child), [...unused.get(keyOf(child)) ?? [], child]);
  const children = [...fresh.childNodes].map(child => {
    const match = unused.get(keyOf(child))?.shift();
    if (match) update(match, child);
    return match ?? child;
  });
  for (const nodes of unused.values()) for (const node of nodes) node.remove();

  // Moving a node loses its selection and focus, so the others move around it.
  let next = old.firstChild;
  for (const child of children) {
    if (child.parentNode === old && (isSelected(child) || child.contains(document.activeElement))) {
      while (next !== child) {
        next = next.nextSibling;
        next.previousSibling.remove();
      }
    }
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

function refresh() {
  const request = new XMLHttpRequest();
  request.open("GET", location.href);
  request.responseType = "document";
  request.timeout = timeout;
  request.onloadend = () => {
    const fresh = request.status === 200 && request.response?.getElementById("data") ? request.response : null;
    setTimeout(refresh, fresh ? interval : retryInterval);
    stale.hidden = Boolean(fresh);
    document.body.classList.toggle("stale", !fresh);
    document.title = fresh ? fresh.title : "Stale: meshgate status";
    if (!fresh) return;
    for (const part of document.querySelectorAll("[data-live]")) update(part, fresh.getElementById(part.id) ?? part);
  };
  request.send();
}

setTimeout(refresh, interval);
