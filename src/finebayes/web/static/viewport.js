// Pan and zoom a content element inside a container.

const MAX_SCALE = 2;
const MARGIN = 28;
const DRAG_PIXELS = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  extent = { width: 1, height: 1 };
  #isFitted = true; // until the user pans or zooms, the content is refitted on every resize

  constructor(container, content, onMove) {
    Object.assign(this, { container, content, onMove });
    container.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    container.addEventListener("pointerdown", (event) => this.#startDrag(event));
    new ResizeObserver(() => (this.#isFitted ? this.fit() : onMove())).observe(container);
  }

  get #fittingScale() {
    const { clientWidth, clientHeight } = this.container;
    const { width, height } = this.extent;
    return Math.max(1e-3, Math.min(1.25, (clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height));
  }

  fit() {
    this.#centreOn({ x: 0, y: 0, ...this.extent }, this.#fittingScale);
    this.#isFitted = true;
  }

  resize(extent) {
    this.extent = extent;
    if (this.#isFitted) this.fit();
    else this.onMove();
  }

  zoom(factor, x = this.container.clientWidth / 2, y = this.container.clientHeight / 2) {
    const scale = Math.min(MAX_SCALE, Math.max(this.#fittingScale / 2, this.scale * factor));
    const ratio = scale / this.scale;
    this.#setTransform(x - ratio * (x - this.x), y - ratio * (y - this.y), scale);
  }

  /** Return whether a box lies inside the container, extended by `margin` pixels on each side. */
  containsBox(box, margin = 0) {
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    const [right, bottom] = [left + box.width * this.scale, top + box.height * this.scale];
    return Math.min(left, top, this.container.clientWidth - right, this.container.clientHeight - bottom) >= -margin;
  }

  /** Pan a box into view, and zoom in if it is too small to read. */
  reveal(box) {
    if (this.#isFitted) this.fit();
    if (this.scale < 0.5) this.#centreOn(box, 0.9);
    else if (!this.containsBox(box)) this.#centreOn(box, this.scale);
  }

  #centreOn({ x, y, width, height }, scale) {
    const { clientWidth, clientHeight } = this.container;
    this.#setTransform(clientWidth / 2 - (x + width / 2) * scale, clientHeight / 2 - (y + height / 2) * scale, scale);
  }

  #setTransform(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.#isFitted = false;
    this.content.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    this.onMove();
  }

  #handleWheel(event) {
    event.preventDefault();
    const { left, top } = this.container.getBoundingClientRect();
    const speed = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#setTransform(this.x - event.deltaX, this.y, this.scale);
    else this.zoom(Math.exp(-speed * event.deltaY), event.clientX - left, event.clientY - top);
  }

  #startDrag(start) {
    if (start.button !== 0) return;
    const { x, y } = this;
    const listeners = new AbortController();
    const options = { signal: listeners.signal };
    const followPointer = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      // Capturing the pointer keeps the end of a drag from being a click on a node.
      if (Math.hypot(dx, dy) > DRAG_PIXELS) this.container.setPointerCapture(start.pointerId);
      if (this.container.hasPointerCapture(start.pointerId)) this.#setTransform(x + dx, y + dy, this.scale);
    };
    addEventListener("pointermove", followPointer, options);
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => listeners.abort(), options);
  }
}
