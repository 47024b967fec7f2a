// Keyboard shortcuts.

import { getElement } from "./dom.js";
import { cards, revealNode, viewport } from "./graph.js";
import { closeNode, openNode } from "./inspector.js";
import { getActiveCase, state } from "./state.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const GLOBAL_SHORTCUTS = {
  "/": () => getElement("search").focus(),
  "?": () => getElement("help").togglePopover(),
  "+": () => viewport.zoom(1.4),
  "=": () => viewport.zoom(1.4),
  "-": () => viewport.zoom(1 / 1.4),
  0: () => viewport.fit(),
};

/** Focus the nearest card in a direction, with a penalty for sideways distance. */
function moveFocus(from, [dx, dy]) {
  let [nearest, minDistance] = [from, Infinity];
  for (const card of cards.values()) {
    const [x, y] = [card.x - from.x, card.y - from.y];
    const ahead = x * dx + y * dy;
    const distance = ahead + (dx ? 8 * Math.abs(y) : Math.abs(x) / 2);
    if (ahead > 0 && distance < minDistance) [nearest, minDistance] = [card, distance];
  }
  nearest.element.focus({ preventScroll: true });
  revealNode(nearest.node.name);
}

function getCardShortcut(card, key) {
  const { name, states } = card.node;
  if (key in DIRECTIONS) return () => moveFocus(card, DIRECTIONS[key]);
  if (key === "Enter" || key === " ") return () => openNode(name);
  if (key === "Delete" || key === "Backspace") return () => getActiveCase().setObservation(name, null);
  const label = /^[1-9]$/.test(key) ? states?.[key - 1] : undefined;
  return label === undefined ? null : () => getActiveCase().toggleState(name, label, false);
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape" && state.selected !== null && !getElement("help").matches(":popover-open")) return closeNode();
  if (target.matches("input:not([type=checkbox], [type=range]), select")) return;
  const action = (target.matches(".card") && getCardShortcut(cards.get(target.dataset.node), key)) || GLOBAL_SHORTCUTS[key];
  if (!action) return;
  event.preventDefault();
  action();
});
