// DOM helpers. Strings always become text nodes, so text from a model is never parsed as markup.

export const getElement = (id) => document.getElementById(id);

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

export const createElement = (tag, attributes, ...children) => populateElement(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace an element's children, and restore focus by `data-key`. Do not use it to rebuild a text input. */
export function replaceContent(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...flattenChildren(children));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Return a function that reports whether its arguments differ from those of its previous call. */
export function createChangeDetector() {
  let previousValues = null;
  return (...values) => {
    const changed = values.length !== previousValues?.length || values.some((value, i) => value !== previousValues[i]);
    previousValues = values;
    return changed;
  };
}
