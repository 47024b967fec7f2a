// A text input for one number. It replaces <input type="number">, which silently drops the characters
// that it does not accept, and so turns "0,5" into 5 and "1.5m" into 1.5.

import { createElement } from "./dom.js";

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** Return `{ value, error }`. The value is null if `text` is blank or invalid. */
function parseNumber(text, min) {
  const reject = (reason) => ({ value: null, error: `"${text}" ${reason}` });
  if (text === "") return { value: null, error: "" };
  const normalized = text.replaceAll("\u2212", "-");
  if (!DECIMAL.test(normalized)) return reject("is not a number. Use a decimal point, with no commas, spaces or units.");
  const value = Number(normalized);
  const hasUnderflow = value === 0 && /^[^e]*[1-9]/i.test(normalized);
  if (!Number.isFinite(value) || hasUnderflow) return reject("is out of range. Use a magnitude from 1e-308 to 1e308.");
  return value < min ? reject(`is too small. Use ${min} or more.`) : { value, error: "" };
}

export class NumberInput {
  /** The caller inserts both `element` and `message`, which is visible while the text is invalid. */
  constructor(label, attributes, min = -Infinity) {
    this.label = label;
    this.min = min;
    this.element = createElement("input", { "aria-label": label, autocomplete: "off", spellcheck: "false", ...attributes });
    this.message = createElement("p", { class: "error", role: "alert", hidden: true });
    this.element.addEventListener("input", () => this.#renderError());
  }

  parse() {
    return parseNumber(this.element.value.trim(), this.min);
  }

  setValue(value) {
    this.element.value = value ?? "";
    this.#renderError();
  }

  #renderError() {
    const { error } = this.parse();
    this.element.ariaInvalid = Boolean(error);
    this.message.textContent = error && `${this.label} was not applied: ${error}`;
    this.message.hidden = !error;
  }
}
