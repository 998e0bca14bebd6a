// Defines <clustersim-timeline data-chart="...">, which draws the boxes of `interactive` in page.py, and lets the
// reader zoom, pan and ask for details by mouse, keyboard or touch. Times are in ticks.
//
// An element needs nothing outside itself. It starts when it enters a document, and again when data-chart changes.
// Its `shown` is the stretch in view, as [from, to] in seconds, and can be set.
(() => {
  "use strict";
  if (customElements.get("clustersim-timeline")) return;

  const FIELDS = 5; // of a box: start, length, lane, style and microbatch
  const HALVES = [[0, 2], [0, 1], [1, 2]]; // of its row, that each lane covers
  const SAMPLES = 4; // per pixel, so that passes thinner than one blend instead of flickering
  const AXIS = 24, GAP = 10, OUTLINED_FROM = 6, NAME_HEIGHT = 14, PHONE = 520; // in pixels
  const SLIP = 6, REACH = 16; // in pixels: how far a tap may move, and how far it may miss a box
  const MOST_NAMED_ABOVE = 24; // rows
  const NARROWEST = 1000; // view
  const INK = "#22272e", MUTED = "#667080", ALARM = "#c62f3e", FONT = "11px system-ui, sans-serif";

  // A constructed sheet, which a server's ban on inline styles lets through.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    :host { display: block; color: ${MUTED}; font-size: 12px; }
    canvas { display: block; width: 100%; cursor: grab; touch-action: pan-y; user-select: none; outline-offset: 2px; -webkit-tap-highlight-color: transparent; }
    canvas:active { cursor: grabbing; }
    .controls { display: flex; flex-wrap: wrap; align-items: center; gap: 6px; margin-bottom: 6px; }
    .range { margin-left: auto; }
    button { min-width: 28px; padding: 3px 9px; border: 1px solid #c9ced6; border-radius: 4px; color: ${INK}; background: white; font: inherit; cursor: pointer; touch-action: manipulation; }
    button:hover { background: #f5f6f8; }
    p { margin: 4px 0 0; }
    [role="status"] { position: sticky; bottom: 0; color: ${INK}; white-space: pre-line; overflow-wrap: anywhere; }
    [role="status"]:not(:empty) { padding: 6px 10px; border-radius: 5px; background: #f5f6f8; }
    [role="tooltip"] { position: fixed; z-index: 2; padding: 6px 10px; border-radius: 5px; color: white; background: ${INK}; white-space: pre; pointer-events: none; }
    [role]::first-line { font-weight: 650; }
    .touch { display: none; }
    @media (pointer: coarse) {
      button { min-width: 44px; min-height: 44px; }
      .range { flex-basis: 100%; } /* or it would wrap in mid-pinch, and move the rows */
      .touch { display: inline; }
      .mouse { display: none; }
    }
    @media print { .controls, p, [role="tooltip"] { display: none; } }
  `);
  const PARTS = `
    <div class="controls">
      <button type="button" data-zoom="0.5" aria-label="Zoom in">+</button>
      <button type="button" data-zoom="2" aria-label="Zoom out">&minus;</button>
      <button type="button" data-zoom="Infinity" aria-label="Show all">All</button>
      <button type="button" data-step="-1" aria-label="Previous box">&lsaquo;</button>
      <button type="button" data-step="1" aria-label="Next box">&rsaquo;</button>
      <span class="range"></span>
    </div>
    <canvas tabindex="0" role="application" aria-label="Timeline" aria-describedby="keys"></canvas>
    <p role="status"></p>
    <p>
      <span class="touch">Tap a box for its details. Drag to pan, and pinch to zoom.</span>
      <span class="mouse">Point at a box for its details. Drag to pan; double-click, pinch or Ctrl+scroll to zoom.
        <span id="keys">Keys: arrows, Home and End choose a box, + and &minus; zoom, Shift+arrows pan, and 0 shows all.</span>
      </span>
    </p>
    <div role="tooltip" hidden></div>`;

  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const isSame = (one, other) => one?.row === other?.row && one?.at === other?.at;
  const middle = (box) => box.start + box.length / 2;

  // The boxes, the stretch of time in view, and how to draw them.
  class Chart {
    constructor(data, canvas) {
      Object.assign(this, { data, canvas, pen: canvas.getContext("2d"), start: 0, length: data.ticks });
      this.palette = [...data.styles.map((style) => style.colour), data.idle].flatMap((hex) =>
        [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)),
      );
      this.measure();
    }

    // On a phone, names go above their rows, which leaves the boxes the whole width.
    measure() {
      const { rows, rowHeight } = this.data, whole = this.canvas.clientWidth;
      const pitch = clamp(Math.floor(448 / rows.length), 4, whole < PHONE ? 30 : 40);
      this.pen.font = FONT;
      const longest = Math.max(0, ...rows.map((row) => this.pen.measureText(row.label).width));
      this.above = whole < PHONE && rows.length <= MOST_NAMED_ABOVE ? NAME_HEIGHT : 0;
      this.left = this.above ? 0 : GAP + Math.ceil(Math.min(longest, whole / 3));
      this.width = Math.max(whole - this.left, 1);
      this.pitch = pitch + this.above;
      this.thickness = Math.round(pitch * rowHeight);
    }

    xOf(time) { return this.left + ((time - this.start) / this.length) * this.width; }
    timeOf(x) { return this.start + ((x - this.left) / this.width) * this.length; }
    topOf(row) { return row * this.pitch + this.above; }
    seconds(ticks) { return (ticks / this.data.ticks) * this.data.stepSeconds; }

    spell(ticks, resolution = ticks / 500) {
      const value = this.seconds(ticks);
      const [unit, scale] = value >= 1 || !value ? ["s", 1] : value >= 1e-3 ? ["ms", 1e3] : ["µs", 1e6];
      const decimals = value ? Math.ceil(-Math.log10(this.seconds(resolution) * scale) - 1e-9) : 0;
      return `${(value * scale).toFixed(clamp(decimals, 0, 9))} ${unit}`;
    }

    describe({ row, start, length, lane, style, microbatch }) {
      const { place } = this.data.rows[row], isPass = microbatch >= 0;
      return [
        style.kind + (isPass ? `, microbatch ${microbatch}` : "") + (lane ? " (overlapped)" : ""),
        place + (isPass && style.chunk ? `, chunk ${style.chunk}` : ""),
        `takes ${this.spell(length)}, from ${this.spell(start, Math.max(length, 1) / 100)}`,
      ].join("\n");
    }

    // Finding boxes

    boxAt(row, at) {
      const [start, length, lane, style, microbatch] = this.data.rows[row].boxes.slice(at, at + FIELDS);
      return { row, at, start, length, lane, style: this.data.styles[style], microbatch };
    }

    // Its top and its height.
    spanOf({ row, lane }) {
      const [upper, lower] = HALVES[lane].map((half) => (half * this.thickness) / 2);
      return [this.topOf(row) + upper, lower - upper];
    }

    // Within `reach` ticks, and in one half of the row if that is given. Of boxes that overlap, the last is on top.
    nearest(row, time, reach = Infinity, half = null) {
      const boxes = this.data.rows[row]?.boxes ?? [];
      let found = null;
      for (let at = 0; at < boxes.length; at += FIELDS) {
        const away = Math.max(boxes[at] - time, time - boxes[at] - boxes[at + 1], 0);
        const [upper, lower] = HALVES[boxes[at + 2]];
        if (away <= reach && (half === null || (upper <= half && half < lower))) [found, reach] = [at, away];
      }
      return found === null ? null : this.boxAt(row, found);
    }

    boxUnder(x, y, pixels = 0) {
      const row = Math.floor(y / this.pitch), half = y < this.topOf(row) + this.thickness / 2 ? 0 : 1;
      return x < this.left ? null : this.nearest(row, this.timeOf(x), (pixels / this.width) * this.length, half);
    }

    // The box that starts so many places later in its row, or the last that there is.
    along({ row, at }, places) {
      const { boxes } = this.data.rows[row];
      const order = Array.from({ length: boxes.length / FIELDS }, (_, index) => index * FIELDS);
      order.sort((one, other) => boxes[one] - boxes[other]);
      return this.boxAt(row, order[clamp(order.indexOf(at) + places, 0, order.length - 1)]);
    }

    // The box nearest in time, in the first row from this one that has any.
    across(row, direction, time) {
      while (this.data.rows[row]?.boxes.length === 0) row += direction;
      return this.nearest(row, time);
    }

    // Moving about

    show(start, length) {
      this.length = clamp(length, NARROWEST, this.data.ticks);
      this.start = clamp(start, 0, this.data.ticks - this.length);
    }

    zoom(factor, x) {
      const length = clamp(this.length * factor, NARROWEST, this.data.ticks);
      this.show(this.timeOf(x) - ((x - this.left) / this.width) * length, length);
    }

    pan(pixels) { this.show(this.start + (pixels / this.width) * this.length, this.length); }
    holds(time) { return this.start <= time && time <= this.start + this.length; }

    // Drawing

    draw(marked) {
      this.measure();
      const { canvas, pen, left, width, data } = this;
      const height = data.rows.length * this.pitch + AXIS, ratio = devicePixelRatio;
      canvas.width = canvas.clientWidth * ratio;
      canvas.height = height * ratio;
      pen.scale(ratio, ratio);
      Object.assign(pen, { font: FONT, textBaseline: "middle", imageSmoothingEnabled: false });
      this.drawNames();
      this.drawAxis(height - AXIS);
      pen.beginPath();
      pen.rect(left, 0, width, height);
      pen.clip();
      const colours = this.paintRows(Math.ceil(width * ratio));
      data.rows.forEach((_, row) => {
        pen.drawImage(colours, 0, 2 * row, colours.width, 2, left, this.topOf(row), width, this.thickness);
        this.drawWideBoxes(row);
      });
      Object.assign(pen, { strokeStyle: INK, lineWidth: 2 });
      for (const box of marked) {
        const [top, tall] = this.spanOf(box);
        pen.strokeRect(this.xOf(box.start), top + 1, (box.length / this.length) * width, tall - 2);
      }
    }

    // An image with two lines for each row. Filling it costs far less than a canvas call for every box.
    paintRows(pixels) {
      const { data, palette } = this;
      const image = new ImageData(pixels, 2 * data.rows.length), bytes = image.data.fill(255);
      const line = pixels * SAMPLES, samples = new Uint16Array(2 * line);
      const sampleOf = (time) => clamp(Math.round(((time - this.start) / this.length) * line), 0, line);
      data.rows.forEach(({ boxes }, row) => {
        samples.fill(data.styles.length);
        for (let at = 0; at < boxes.length; at += FIELDS) {
          const from = sampleOf(boxes[at]), to = sampleOf(boxes[at] + boxes[at + 1]), halves = HALVES[boxes[at + 2]];
          for (let half = halves[0]; from < to && half < halves[1]; half++) {
            samples.fill(boxes[at + 3], half * line + from, half * line + to);
          }
        }
        for (let pixel = 0; pixel < 2 * pixels; pixel++) {
          for (let channel = 0; channel < 3; channel++) {
            let sum = 0;
            for (let each = 0; each < SAMPLES; each++) sum += palette[3 * samples[SAMPLES * pixel + each] + channel];
            bytes[4 * (2 * row * pixels + pixel) + channel] = sum / SAMPLES;
          }
        }
      });
      const painted = new OffscreenCanvas(image.width, image.height);
      painted.getContext("2d").putImageData(image, 0, 0);
      return painted;
    }

    drawWideBoxes(row) {
      const { pen, left, width } = this;
      const { boxes } = this.data.rows[row], shortest = (OUTLINED_FROM / width) * this.length;
      pen.textAlign = "center";
      for (let at = 0; at < boxes.length; at += FIELDS) {
        const end = boxes[at] + boxes[at + 1];
        if (boxes[at + 1] < shortest || end < this.start || boxes[at] > this.start + this.length) continue;
        const box = this.boxAt(row, at), [top, height] = this.spanOf(box);
        const from = Math.max(this.xOf(box.start), left), to = Math.min(this.xOf(end), left + width);
        pen.fillStyle = "white";
        pen.fillRect(this.xOf(end) - 0.5, top, 1, height);
        if (box.microbatch >= 0 && height >= 11 && to - from >= 7 * `${box.microbatch}`.length + 2) {
          pen.fillStyle = box.style.dark ? "white" : INK;
          pen.fillText(box.microbatch, (from + to) / 2, top + height / 2 + 1);
        }
      }
    }

    drawNames() {
      const { pen, above } = this, { rows } = this.data;
      const stride = Math.ceil(NAME_HEIGHT / this.pitch), culprit = Math.max(rows.findIndex((row) => row.culprit), 0);
      pen.textAlign = above ? "left" : "right";
      for (let row = culprit % stride; row < rows.length; row += stride) {
        const [x, y] = above ? [0, -above / 2] : [this.left - GAP, this.thickness / 2];
        pen.fillStyle = rows[row].culprit ? ALARM : MUTED;
        pen.fillText(rows[row].label, x, Math.max(this.topOf(row) + y, 6));
      }
    }

    drawAxis(top) {
      const { pen, left, width } = this;
      const rough = (this.seconds(this.length) * 80) / width, power = 10 ** Math.floor(Math.log10(rough));
      const spacing = ([1, 2, 5, 10].find((each) => each * power >= rough) * power) / this.seconds(1);
      Object.assign(pen, { fillStyle: MUTED, textAlign: "center" });
      for (let tick = Math.ceil(this.start / spacing); this.xOf(tick * spacing) < left + width; tick++) {
        const x = this.xOf(tick * spacing), label = this.spell(tick * spacing, spacing);
        const half = pen.measureText(label).width / 2;
        pen.fillRect(x, top, 1, 4);
        pen.fillText(label, clamp(x, half, left + width - half), top + 14);
      }
    }
  }

  // Turns what the reader does into changes of a chart.
  class TimelineElement extends HTMLElement {
    static observedAttributes = ["data-chart"];

    #chart = null;
    #hovered = null;
    #chosen = null;
    #pointers = new Map(); // the x of each that is down
    #travelled = 0; // pixels, since the first went down
    #isDrawPending = false;
    #resizes = new ResizeObserver(() => this.#redraw());

    constructor() {
      super();
      Object.assign(this.attachShadow({ mode: "open" }), { innerHTML: PARTS, adoptedStyleSheets: [sheet] });
      const listen = (target, kind, handle) =>
        target.addEventListener(kind, (event) => {
          if (!this.#chart) return;
          handle.call(this, event);
          this.#redraw();
        }, { passive: false });
      const handlers = {
        pointerdown: this.#press,
        pointermove: this.#move,
        pointerup: this.#release,
        pointercancel: (event) => this.#pointers.delete(event.pointerId),
        pointerleave: () => this.#hover(null),
        dblclick: (event) => this.#chart.zoom(event.shiftKey ? 4 : 1 / 4, event.offsetX),
        wheel: this.#scroll,
        keydown: this.#key,
      };
      for (const [kind, handle] of Object.entries(handlers)) listen(this.#part("canvas"), kind, handle);
      for (const button of this.shadowRoot.querySelectorAll("button")) {
        const { zoom, step } = button.dataset;
        listen(button, "click", () => (zoom ? this.#zoom(Number(zoom)) : this.#step(Number(step), 0)));
      }
    }

    connectedCallback() { this.#resizes.observe(this); }
    disconnectedCallback() { this.#resizes.disconnect(); }

    attributeChangedCallback(_, old, text) {
      if (text === old) return;
      this.#chart = text ? new Chart(JSON.parse(text), this.#part("canvas")) : null;
      this.#hover(null);
      this.#choose(null);
      this.#draw();
    }

    get shown() {
      const chart = this.#chart;
      return chart && [chart.start, chart.start + chart.length].map((time) => chart.seconds(time));
    }

    set shown([from, to]) {
      this.#chart?.show(from / this.#chart.seconds(1), (to - from) / this.#chart.seconds(1));
      this.#redraw();
    }

    #part(selector) { return this.shadowRoot.querySelector(selector); }

    #redraw() {
      if (!this.#isDrawPending) requestAnimationFrame(() => this.#draw());
      this.#isDrawPending = true;
    }

    #draw() {
      this.#isDrawPending = false;
      const chart = this.#chart, canvas = this.#part("canvas");
      if (!chart) canvas.height = 0;
      if (!chart || !canvas.clientWidth) return; // if it is hidden, showing it is a resize
      chart.draw([this.#hovered, this.#chosen].filter(Boolean));
      const ends = [chart.start, chart.start + chart.length].map((time) => chart.spell(time, chart.length / 500));
      this.#part(".range").textContent = ends.join(" to ");
    }

    // Details

    #hover(event) {
      const tooltip = this.#part("[role=tooltip]");
      const box = (this.#hovered = event && this.#chart.boxUnder(event.offsetX, event.offsetY));
      tooltip.hidden = !box;
      if (!box) return;
      tooltip.textContent = this.#chart.describe(box);
      tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24)}px`;
      tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
    }

    #choose(box) {
      if (!isSame(box, this.#chosen)) this.#part("[role=status]").textContent = box ? this.#chart.describe(box) : "";
      this.#chosen = box;
    }

    // Chooses a neighbour of the chosen box, or else the first in view, and keeps it in view.
    #step(places, rows) {
      const chart = this.#chart, from = this.#chosen ?? chart.across(0, 1, chart.start);
      if (!from) return;
      const isStart = !this.#chosen && Number.isFinite(places);
      const box = isStart ? from : rows ? chart.across(from.row + rows, rows, middle(from)) : chart.along(from, places);
      if (!box) return;
      this.#choose(box);
      if (!chart.holds(middle(box))) chart.show(middle(box) - chart.length / 2, chart.length);
    }

    // About the chosen box, if that is in view.
    #zoom(factor) {
      const chart = this.#chart, time = this.#chosen && middle(this.#chosen);
      chart.zoom(factor, chart.xOf(this.#chosen && chart.holds(time) ? time : chart.start + chart.length / 2));
    }

    // Input

    #press(event) {
      if (event.button) return;
      this.#travelled = this.#pointers.size ? Infinity : 0; // two fingers are no tap
      this.#pointers.set(event.pointerId, event.offsetX);
      event.target.setPointerCapture(event.pointerId);
    }

    // One pointer pans. With two, the times under both stay under them.
    #move(event) {
      const from = this.#pointers.get(event.pointerId), to = event.offsetX;
      this.#hover(from === undefined ? event : null);
      if (from === undefined) return;
      const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
      const apart = (x) => Math.max(Math.abs(x - other), REACH);
      if (other === undefined) this.#chart.pan(from - to);
      else this.#chart.zoom(apart(from) / apart(to), other);
      this.#pointers.set(event.pointerId, to);
      this.#travelled += Math.abs(to - from);
    }

    #release(event) {
      if (!this.#pointers.delete(event.pointerId) || this.#travelled > SLIP) return;
      this.#choose(this.#chart.boxUnder(event.offsetX, event.offsetY, event.pointerType === "mouse" ? 0 : REACH));
    }

    // A plain scroll is left to the page. Browsers report a touchpad's pinch as Ctrl+scroll.
    #scroll(event) {
      if (event.ctrlKey || event.metaKey) this.#chart.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), event.offsetX);
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#chart.pan(event.deltaX);
      else return;
      this.#hover(null);
      event.preventDefault();
    }

    #key(event) {
      const chart = this.#chart;
      const sideways = (way) => (event.shiftKey ? chart.pan((way * chart.width) / 4) : this.#step(way, 0));
      const act = {
        ArrowLeft: () => sideways(-1),
        ArrowRight: () => sideways(1),
        ArrowUp: () => this.#step(0, -1),
        ArrowDown: () => this.#step(0, 1),
        Home: () => this.#step(-Infinity, 0),
        End: () => this.#step(Infinity, 0),
        "+": () => this.#zoom(0.5),
        "=": () => this.#zoom(0.5),
        "-": () => this.#zoom(2),
        0: () => this.#zoom(Infinity),
        Escape: () => this.#choose(null),
      }[event.key];
      if (!act || event.ctrlKey || event.metaKey || event.altKey) return; // those are the browser's
      act();
      this.#hover(null);
      event.preventDefault();
    }
  }

  customElements.define("clustersim-timeline", TimelineElement);
})();
