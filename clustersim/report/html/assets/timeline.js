// Draws the boxes of timeline.py, and lets the reader zoom, pan and hover. Times are in ticks.
"use strict";

const data = JSON.parse(document.getElementById("timeline-data").textContent);
const [canvas, tooltip, readout] = ["canvas", "[role=tooltip]", "output"].map((name) =>
  document.querySelector(`#timeline ${name}`),
);
const pen = canvas.getContext("2d");

const FIELDS = 5; // of a box: start, length, lane, style and microbatch
const HALVES = [[0, 2], [0, 1], [1, 2]]; // of its row, that each lane covers
const SAMPLES = 4; // per pixel, so that passes thinner than one blend instead of flickering
const AXIS = 24, GAP = 10, OUTLINED_FROM = 6, NAME_HEIGHT = 14; // in pixels
const NARROWEST = 1000; // view
const INK = "#22272e", MUTED = "#667080", ALARM = "#c62f3e", FONT = "11px system-ui, sans-serif";

const pitch = Math.min(Math.max(Math.floor(448 / data.rows.length), 4), 40);
const thickness = Math.round(pitch * data.rowHeight);
const palette = [...data.styles.map((style) => style.colour), data.idle].flatMap((hex) =>
  [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)),
);
pen.font = FONT;
const left = GAP + Math.ceil(Math.max(...data.rows.map((row) => pen.measureText(row.label).width)));
const view = { start: 0, length: data.ticks };
let width = 0, hovered = null, isDrawPending = false;

const xOf = (time) => left + ((time - view.start) / view.length) * width;
const timeOf = (x) => view.start + ((x - left) / width) * view.length;
const seconds = (ticks) => (ticks / data.ticks) * data.stepSeconds;

function spell(ticks, resolution = ticks / 500) {
  const value = seconds(ticks);
  const [unit, scale] = value >= 1 || !value ? ["s", 1] : value >= 1e-3 ? ["ms", 1e3] : ["µs", 1e6];
  const decimals = value ? Math.ceil(-Math.log10(seconds(resolution) * scale) - 1e-9) : 0;
  return `${(value * scale).toFixed(Math.max(decimals, 0))} ${unit}`;
}

function boxAt(row, index) {
  const [start, length, lane, style, microbatch] = data.rows[row].boxes.slice(index, index + FIELDS);
  const [upper, lower] = HALVES[lane].map((half) => row * pitch + (half * thickness) / 2);
  return { row, start, length, lane, style: data.styles[style], microbatch, top: upper, height: lower - upper };
}

// Drawing

function draw() {
  isDrawPending = false;
  const height = data.rows.length * pitch + AXIS, ratio = devicePixelRatio;
  width = Math.max(canvas.clientWidth - left, 1);
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = height * ratio;
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: FONT, textBaseline: "middle", imageSmoothingEnabled: false });
  drawNames();
  drawAxis(height - AXIS);
  pen.beginPath();
  pen.rect(left, 0, width, height);
  pen.clip();
  const colours = paintRows(Math.round(width * ratio));
  data.rows.forEach((_, row) => {
    pen.drawImage(colours, 0, 2 * row, colours.width, 2, left, row * pitch, width, thickness);
    drawWideBoxes(row);
  });
  if (hovered) {
    pen.strokeStyle = INK;
    pen.strokeRect(xOf(hovered.start), hovered.top + 0.5, (hovered.length / view.length) * width, hovered.height - 1);
  }
  readout.value = [view.start, view.start + view.length].map((time) => spell(time, view.length / 500)).join(" to ");
}

// An image with two lines for each row. Filling it costs far less than a canvas call for every box.
function paintRows(pixels) {
  const image = new ImageData(pixels, 2 * data.rows.length), bytes = image.data.fill(255);
  const line = pixels * SAMPLES, samples = new Uint16Array(2 * line);
  const sampleOf = (time) => Math.min(Math.max(Math.round(((time - view.start) / view.length) * line), 0), line);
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
  const sheet = new OffscreenCanvas(image.width, image.height);
  sheet.getContext("2d").putImageData(image, 0, 0);
  return sheet;
}

function drawWideBoxes(row) {
  const { boxes } = data.rows[row], shortest = (OUTLINED_FROM / width) * view.length;
  pen.textAlign = "center";
  for (let at = 0; at < boxes.length; at += FIELDS) {
    const end = boxes[at] + boxes[at + 1];
    if (boxes[at + 1] < shortest || end < view.start || boxes[at] > view.start + view.length) continue;
    const box = boxAt(row, at), from = Math.max(xOf(box.start), left), to = Math.min(xOf(end), left + width);
    pen.fillStyle = "white";
    pen.fillRect(xOf(end) - 0.5, box.top, 1, box.height);
    if (box.microbatch >= 0 && box.height >= 11 && to - from >= 7 * `${box.microbatch}`.length + 2) {
      pen.fillStyle = box.style.dark ? "white" : INK;
      pen.fillText(box.microbatch, (from + to) / 2, box.top + box.height / 2 + 1);
    }
  }
}

function drawNames() {
  const stride = Math.ceil(NAME_HEIGHT / pitch), culprit = Math.max(data.rows.findIndex((row) => row.culprit), 0);
  pen.textAlign = "right";
  for (let row = culprit % stride; row < data.rows.length; row += stride) {
    pen.fillStyle = data.rows[row].culprit ? ALARM : MUTED;
    pen.fillText(data.rows[row].label, left - GAP, Math.max(row * pitch + thickness / 2, 6));
  }
}

function drawAxis(top) {
  const rough = (seconds(view.length) * 90) / width, power = 10 ** Math.floor(Math.log10(rough));
  const spacing = ([1, 2, 5, 10].find((each) => each * power >= rough) * power) / seconds(1);
  Object.assign(pen, { fillStyle: MUTED, textAlign: "center" });
  for (let tick = Math.ceil(view.start / spacing); xOf(tick * spacing) < left + width - 30; tick++) {
    pen.fillRect(xOf(tick * spacing), top, 1, 4);
    pen.fillText(spell(tick * spacing, spacing), xOf(tick * spacing), top + 14);
  }
}

function redraw() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

// Moving about

function show(start, length) {
  Object.assign(view, { start: Math.min(Math.max(start, 0), data.ticks - length), length });
  hover(null);
  redraw();
}

function zoom(factor, x = left + width / 2) {
  const length = Math.min(Math.max(view.length * factor, NARROWEST), data.ticks);
  show(timeOf(x) - ((x - left) / width) * length, length);
}

const pan = (pixels) => show(view.start + (pixels / width) * view.length, view.length);

// The last box that holds a point is the one on top.
function boxUnder(x, y) {
  const row = Math.floor(y / pitch), time = timeOf(x), boxes = (x >= left && data.rows[row]?.boxes) || [];
  for (let at = boxes.length - FIELDS; at >= 0; at -= FIELDS) {
    const box = boxes[at] <= time && time < boxes[at] + boxes[at + 1] && boxAt(row, at);
    if (box && box.top <= y && y <= box.top + box.height) return box;
  }
  return null;
}

function describe({ row, start, length, lane, style, microbatch }) {
  const { place } = data.rows[row], isPass = microbatch >= 0;
  return [
    style.kind + (isPass ? `, microbatch ${microbatch}` : "") + (lane ? " (overlapped)" : ""),
    place + (isPass && style.chunk ? `, chunk ${style.chunk}` : ""),
    `takes ${spell(length)}, from ${spell(start, length / 100)}`,
  ].join("\n");
}

function hover(event) {
  const box = event && boxUnder(event.offsetX, event.offsetY);
  if (["row", "start", "lane"].some((key) => box?.[key] !== hovered?.[key])) redraw();
  hovered = box;
  tooltip.hidden = !box;
  if (!box) return;
  tooltip.textContent = describe(box);
  tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

let draggedFrom = null;
canvas.onpointerdown = (event) => {
  draggedFrom = event.clientX;
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => (draggedFrom = null);
canvas.onpointerleave = () => hover(null);
canvas.onpointermove = (event) => {
  if (draggedFrom === null) return hover(event);
  pan(draggedFrom - event.clientX);
  draggedFrom = event.clientX;
};
canvas.ondblclick = (event) => zoom(event.shiftKey ? 4 : 1 / 4, event.offsetX);
// A plain scroll is left to the page. Browsers report a pinch as Ctrl+scroll.
canvas.onwheel = (event) => {
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.min(Math.max(event.deltaY, -40), 40) / 100), event.offsetX);
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
  else return;
  event.preventDefault();
};
canvas.onkeydown = (event) => {
  const moves = { ArrowLeft: [pan, -100], ArrowRight: [pan, 100], ArrowUp: [zoom, 0.5], ArrowDown: [zoom, 2] };
  if (!moves[event.key]) return;
  const [move, amount] = moves[event.key];
  move(amount);
  event.preventDefault();
};
for (const button of document.querySelectorAll("#timeline button")) {
  button.onclick = () => zoom(Number(button.dataset.zoom));
}
addEventListener("resize", redraw);
draw();
