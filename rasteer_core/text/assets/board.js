// The steering board. It draws points that real forwards gave, and never a value between them.
// A point is [margin, token said, whether that is right, the candidates' probabilities, contenders].

const FOR = [31, 131, 195], AGAINST = [213, 94, 0], STEERED = [0, 158, 115], TURNED_DOWN = [166, 118, 29];
const MAX_K = 60, SCALE_STEPS = 20, SETTINGS = (MAX_K + 1) * (SCALE_STEPS + 1);
// The margin at which the map's colour is full. It is fixed, so that nothing shifts while rows arrive.
const FULL_MARGIN = 2;
// Clicks on a head turn it up, then down, and then let it go.
const UP = 2, DOWN = 0.5;
const SLIDERS = ["k", "scale", "bias", "readout"], STRENGTH_STEPS = 20;
// The remedies beside top-k: each one's slider, its name in a sentence, and what it does.
const FITTED = {
  biases: ["bias", "token biases", "adds a fixed number to each answer's logit"],
  readout: ["readout", "the read-out", "changes how the last layer is turned into each answer's logit"],
};

const rgba = (colour, alpha) => `rgba(${colour}, ${alpha})`;
const signed = (value, reach) => rgba(value > 0 ? FOR : AGAINST, 0.15 + 0.85 * Math.min(1, Math.abs(value) / reach));

// Both answers of a forced choice can be far below 1%, and must still be told apart.
function percent(share) {
  if (share < 1e-5) return "<0.001%";
  return `${share < 0.01 ? Number((100 * share).toPrecision(2)) : Math.round(100 * share)}%`;
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function chip(token) {
  const made = element("span", { className: "chip" }, token);
  made.dataset.count = /^([()[\]{}])\1+$/.test(token) ? token.length : "";
  return made;
}

function download(name, href) {
  element("a", { href, download: name }).click();
}

// As `text/tables.py` writes it: a spreadsheet must take no text for a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${/^ *[=+@\t\r-]/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

// Fill a container with a cell for each head, the last layer at the top. Gives the cells by name.
function headCells(container, layers, heads, tag) {
  const cells = new Map();
  for (let layer = layers - 1; layer >= 0; layer--) {
    for (let head = 0; head < heads; head++) cells.set(`L${layer}H${head}`, element(tag));
  }
  container.style.gridTemplateColumns = `repeat(${heads}, minmax(0, 1fr))`;
  container.replaceChildren(...cells.values());
  return cells;
}

// The point that token biases would make of this one. They act after the model, so this is exact, and it follows
// `method/judge.py` for an answer of one token.
function biased([, , right, , [logs, ...others]], roles, names, biases) {
  const tokens = [
    ...logs.map((log, place) => ({ log: log + biases[place], name: names[place], role: roles[place] })),
    ...others.map(([log, name, isAccepted]) => ({ log, name, role: isAccepted ? "a" : "" })),
  ].sort((one, other) => other.log - one.log);
  const best = (letter) => tokens.find((token) => token.role.includes(letter));
  const expected = tokens[0].role.includes("a") ? tokens[0] : best("r");
  const isRight = (token) => token === expected || (token.role.includes("r") && !tokens[0].role.includes("a"));
  const against = best("w") ?? tokens.find((token) => !isRight(token));
  const rival = best("v") && best("v") !== expected ? best("v") : against;
  const wins = expected.log > against.log;
  const total = logs.reduce((sum, log, place) => sum + Math.exp(log) * Math.expm1(biases[place]), 1);
  const shares = logs.map((log, place) => Math.exp(log + biases[place]) / total);
  return [expected.log - rival.log, (wins ? expected : against).name, right === null ? null : wins, shares];
}

// The sentence above the board, as text and chips. `steered` names what is changed, and is empty if nothing is.
function headline(view, point, steered) {
  const [, before, wasRight] = view.unsteered;
  if (!steered) {
    const judged = wasRight ? [", which is right"] : wasRight === false ? [" instead of ", chip(view.answer)] : [];
    return [`Unsteered, the model ${view.forced ? "picks" : "says"} `, chip(before), ...judged, "."];
  }
  if (!point) return [`${steered}: this setting is computed when you let go.`];
  const [margin, after, isRight] = point;
  if (after === null) return [`${steered} gives a margin of ${margin.toFixed(3)}.`];
  if (after === before) {
    const judged = isRight ? [", which is right"] : isRight === false ? [", not ", chip(view.answer)] : [];
    return [`${steered} leaves the answer at `, chip(after), ...judged, "."];
  }
  const effect = wasRight === null || wasRight === isRight ? "changes" : isRight ? "fixes" : "breaks";
  const stillWrong = wasRight === false && isRight === false ? [", not ", chip(view.answer)] : [];
  return [`${steered} ${effect} it: `, chip(before), " becomes ", chip(after), ...stillWrong, "."];
}

class Board {
  // `onRelease` gets the sliders, the open `remedy` and `hand`. With `fixedHeads`, heads cannot be set by hand.
  constructor(root, onRelease, fixedHeads = false) {
    this.find = (selector) => root.querySelector(selector);
    this.fixedHeads = fixedHeads;
    Object.assign(this, { rows: {}, known: 0, right: 0, remedy: "top-k" });
    this.all = (selector) => root.querySelectorAll(selector);
    this.release = () => onRelease(Object.fromEntries([...SLIDERS, "remedy", "hand"].map((name) => [name, this[name]])));
    for (const tab of this.all(".remedies button")) tab.onclick = () => { this.move({ remedy: tab.value }); this.release(); };
    for (const name of SLIDERS) {
      const input = this.find(`[name=${name}]`);
      input.oninput = () => this.move({ [name]: Number(input.value) });
      input.onchange = () => { this.dragging = false; this.release(); };
      input.onpointerdown = () => { this.dragging = true; };
      input.onpointerup = input.onpointercancel = () => { this.dragging = false; };
    }
    this.listenToMap(this.find(".map"));
    this.find(".heads").onkeydown = (event) => this.moveFocus(event);
    this.find(".png").onclick = () => this.saveMap();
    this.find(".csv").onclick = () => this.saveTable();
    this.find(".hint").textContent = fixedHeads ? "" : " · click one";
  }

  // `keepSliders` is for a view that answers an earlier move than the last.
  show(view, keepSliders = false) {
    const before = this.view;
    this.view = view = { readout: 0, file: `${view.model}-margin-map`, ...view };
    if (before?.grid !== view.grid) this.build(before);
    if (!before || !(keepSliders || this.dragging)) {
      Object.assign(this, { hand: view.hand, remedy: view.remedy ?? this.remedy });
      for (const name of SLIDERS) this[name] = view[name];
    }
    for (const input of [this.find("[name=k]"), this.find("[name=scale]")]) input.disabled = !view.order.length;
    // `view.remedies` has those that are offered, each with the reason if it cannot be turned on.
    this.find(".remedies").hidden = !Object.keys(view.remedies).length;
    for (const [remedy, [name, , does]] of Object.entries(FITTED)) {
      this.find(`[value=${remedy}]`).hidden = !(remedy in view.remedies);
      this.find(`[name=${name}]`).disabled = !this.has(remedy);
      this.find(`small.${name}`).textContent = view.remedies[remedy] || does;
    }
    this.find("small.k").textContent = `how many ${this.noun(view.order)}s are turned up`;
    this.find("small.margin").textContent = view.unsteered[2] === null ? "its top token's lead" : "the right token's lead";
    this.move({});
  }

  has(remedy) {
    return this.view.remedies[remedy] === "";
  }

  showRows(rows) {
    this.rows = rows;
    this.drawMap();
    this.move({});
  }

  drawMap() {
    this.mapped = `${this.bias} ${this.readout}`;
    const canvas = Object.assign(this.find("canvas"), { width: MAX_K + 1, height: SCALE_STEPS + 1 });
    const pen = canvas.getContext("2d");
    this.known = this.right = 0;
    for (let step = 0; step <= SCALE_STEPS; step++) {
      for (let k = 0; k <= MAX_K; k++) {
        const point = this.onGrid(k, 1 + step / SCALE_STEPS);
        if (!point) continue;
        this.known += 1;
        this.right += point[2] === true;
        pen.fillStyle = "#f4f4f4";
        pen.fillRect(k, SCALE_STEPS - step, 1, 1);
        pen.fillStyle = signed(point[0], FULL_MARGIN);
        pen.fillRect(k, SCALE_STEPS - step, 1, 1);
      }
    }
  }

  // The rows hold the view's read-out, and no biases.
  onGrid(k, scale, bias = this.bias) {
    if (this.readout !== this.view.readout) return undefined;
    if (bias && this.has("biases")) {
      const row = k && scale !== 1 ? this.rows[scale.toFixed(4)] : Object.values(this.rows)[0];
      const point = row?.[scale === 1 ? 0 : k], biases = this.view.biases?.map((whole) => bias * whole);
      return point?.[4] && biases ? biased(point, row.at(-1), this.view.candidates, biases) : undefined;
    }
    if (k && scale !== 1) return this.rows[scale.toFixed(4)]?.[k];
    const isSteered = Object.keys(this.view.hand).length || (this.readout && this.has("readout"));
    return isSteered ? Object.values(this.rows)[0]?.[0] : this.view.unsteered;
  }

  // The point with the open remedy at this strength, and all else as it is.
  atStrength(share) {
    const view = this.view, [moved] = FITTED[this.remedy];
    const isSame = view.remedy === this.remedy && SLIDERS.every((name) => name === moved || this[name] === view[name]);
    if (isSame && view.strengths) return view.strengths[Math.round(share * STRENGTH_STEPS)];
    return moved === "bias" ? this.onGrid(this.k, this.scale, share) : undefined;
  }

  // Gives the line for under the board.
  drawCurve() {
    const points = Array.from({ length: STRENGTH_STEPS + 1 }, (_, step) => this.atStrength(step / STRENGTH_STEPS));
    const reach = Math.max(FULL_MARGIN, ...points.map((point) => Math.ceil(Math.abs(point?.[0] ?? 0))));
    const chosen = Math.round(this[FITTED[this.remedy][0]] * STRENGTH_STEPS);
    this.find(".lowest").textContent = `−${reach}`;
    this.find(".highest").textContent = `+${reach}`;
    this.find(".curve").replaceChildren(...points.map((point, step) => {
      const margin = point?.[0] ?? 0, colour = rgba(margin > 0 ? FOR : AGAINST, 1);
      const style = `${margin > 0 ? "bottom" : "top"}: 50%; height: ${50 * Math.abs(margin) / reach}%; background: ${colour}`;
      return element("span", { className: step === chosen ? "chosen" : "" }, element("i", { style }));
    }));
    if (!this.has(this.remedy)) return "";
    if (!points.every(Boolean)) return "Some strengths are pending.";
    const right = points.filter((point) => point[2]).length;
    const judged = points[0][2] === null ? "" : ` The model is right at ${right || "none"} of these ${points.length} strengths.`;
    return `This remedy is ours, not the paper's.${judged}`;
  }

  get point() {
    const view = this.view;
    if (JSON.stringify(this.hand) !== JSON.stringify(view.hand)) return undefined;
    if (SLIDERS.every((name) => this[name] === view[name])) return view.current ?? undefined;
    return this.remedy in FITTED ? this.atStrength(this[FITTED[this.remedy][0]]) : this.onGrid(this.k, this.scale);
  }

  build(before) {
    const view = this.view;
    this.find(".prompt").textContent = view.prompt;
    this.bars = view.candidates.map((token, place) => ({
      name: element("span", { className: "name" }, chip(token), token === view.expected ? " ✓" : ""),
      bar: element("i"),
      unsteered: element("i", { style: `width: ${100 * view.unsteered[3][place]}%` }),
      share: element("span", { className: "share" }),
    }));
    this.find(".bars").replaceChildren(...this.bars.flatMap((each) =>
      [each.name, element("span", { className: "track" }, each.bar, each.unsteered), each.share]));
    // The cells are kept where they can be, since one of them may have the keyboard.
    if (before?.layers === view.layers && before.heads === view.heads) return;
    this.find(".last-layer").textContent = view.layers - 1;
    this.find(".last-head").textContent = view.heads - 1;
    this.cells = headCells(this.find(".heads"), view.layers, view.heads, "button");
    for (const [name, cell] of this.cells) {
      Object.assign(cell, { tabIndex: name === "L0H0" ? 0 : -1, disabled: this.fixedHeads, onclick: () => this.turn(name) });
    }
  }

  move(change) {
    Object.assign(this, change);
    if (this.mapped !== `${this.bias} ${this.readout}`) this.drawMap();
    const { k, scale, point } = this, [margin, said, , shares] = point ?? [];
    for (const name of SLIDERS) this.find(`[name=${name}]`).value = this[name];
    for (const part of this.all("[data-for]")) part.hidden = !part.dataset.for.includes(this.remedy);
    for (const tab of this.all(".remedies button")) tab.ariaPressed = tab.value === this.remedy;
    this.find("[value=top-k] b").textContent = k && scale > 1 ? "on" : "";
    for (const [remedy, [name]] of Object.entries(FITTED)) {
      this.find(`b.${name}`).textContent = `${Math.round(100 * this[name])}%`;
      this.find(`[value=${remedy}] b`).textContent = this[name] && this.has(remedy) ? "on" : "";
    }
    this.find("b.k").textContent = k || (this.origin ? "off" : 0);
    this.find("b.scale").textContent = `× ${scale.toFixed(2)}`;
    this.find("output").textContent = point ? `${margin < 0 ? "" : "+"}${margin.toFixed(3)}` : "pending";
    this.find(".said").replaceChildren(said ? chip(said) : "…");
    this.bars.forEach((each, place) => {
      each.bar.style.width = `${100 * (shares?.[place] ?? 0)}%`;
      each.share.textContent = shares ? percent(shares[place]) : "…";
    });
    Object.assign(this.find(".here").style, {
      left: `${100 * (k + 0.5) / (MAX_K + 1)}%`,
      bottom: `${100 * ((scale - 1) * SCALE_STEPS + 0.5) / (SCALE_STEPS + 1)}%`,
    });
    const top = this.view.order.slice(0, k);
    this.lightHeads(new Set(top));
    this.find(".status span").textContent = this.remedy in FITTED ? this.drawCurve() : this.status(top);
    const steered = this.steered(top), advice = steered ? "" : ` ${this.advice()}`;
    this.find(".said").classList.toggle("steered", Boolean(steered));
    this.find(".lead").replaceChildren(element("span", {}, ...headline(this.view, point, steered), advice));
  }

  // "fitted" or "loaded", until a click on a head makes the plan the reader's own.
  get origin() {
    return JSON.stringify(this.hand) === JSON.stringify(this.view.hand) ? this.view.origin : null;
  }

  noun(names) {
    const neurons = names.filter((name) => name.includes("N")).length;
    return !neurons ? "head" : neurons === names.length ? "neuron" : "component";
  }

  steered(top) {
    const scales = { ...Object.fromEntries(top.map((name) => [name, this.scale])), ...this.hand };
    const names = Object.keys(scales).filter((name) => scales[name] !== 1);
    const on = Object.entries(FITTED).filter(([remedy, [name]]) => this[name] && this.has(remedy));
    const fitted = on.map(([, [, noun]]) => noun).join(" and ");
    if (!names.length && !fitted) return "";
    if (this.origin && !this.k) return `The ${this.origin} plan`;
    if (!names.length) return `Adding ${fitted}`;
    return `Steering ${names.length} ${this.noun(names)}${names.length > 1 ? "s" : ""}${fitted && ` with ${fitted}`}`;
  }

  // What would make the sliders change something.
  advice() {
    if (this.remedy in FITTED) return this.has(this.remedy) ? "Raise the slider to steer it." : "";
    if (!this.view.order.length) return this.view.unranked ?? "";
    if (this.view.unsteered[2] === false && this.known === SETTINGS && !this.right) return "No top-k mends it.";
    if (this.k && this.scale > 1) return "Those are set to × 1 by hand.";
    return `Raise ${[!this.k && "top-k", this.scale === 1 && "the scale"].filter(Boolean).join(" and ")} to steer it.`;
  }

  lightHeads(top) {
    for (const [name, cell] of this.cells) {
      const own = this.hand[name], scale = own ?? (top.has(name) ? this.scale : 1);
      if (cell.shown === `${own} ${scale}`) continue;
      cell.shown = `${own} ${scale}`;
      cell.style.background = scale === 1 ? "" : rgba(scale > 1 ? STEERED : TURNED_DOWN, Math.min(1, 0.3 + Math.abs(Math.log(scale))));
      cell.textContent = own > 1 ? "▲" : own < 1 ? "▼" : "";
      cell.title = cell.ariaLabel = `${name} × ${scale}${own === undefined ? "" : ", set by hand"}`;
    }
  }

  status(top) {
    if (!this.view.order.length) return "The sliders have no ranking to take from.";
    const count = (number) => number.toLocaleString("en");
    const held = top.filter((name) => name in this.hand).length, neurons = top.filter((name) => name.includes("N")).length;
    const source = this.origin ? `from the ${this.origin} plan` : "set by hand";
    const tie = this.view.ties?.find(([first, last]) => first <= this.k && this.k < last);
    const right = this.view.unsteered[2] === null ? "" : `, and it is right at ${this.right ? count(this.right) : "none of them"}`;
    return [
      held && `${held} of the top ${top.length} ${held > 1 ? "keep" : "keeps"} a scale ${source}, which the sliders leave alone.`,
      neurons && `${neurons} of the top ${top.length} ${neurons > 1 ? "are neurons" : "is a neuron"}.`,
      tie && `Ranks ${tie[0]} to ${tie[1]} tie, so top-k takes them by layer, not by merit.`,
      this.known < SETTINGS ? `${count(this.known)} of the map's ${count(SETTINGS)} settings are computed, and the hatched ones are pending.`
        : `The model was run at all ${count(SETTINGS)} settings on the map${right}.`,
    ].filter(Boolean).join(" ");
  }

  turn(name) {
    const { [name]: own, ...others } = this.hand;
    const next = own === DOWN ? undefined : own >= UP ? DOWN : UP;
    this.move({ hand: next === undefined ? others : { [name]: next, ...others } });
    this.release();
  }

  moveFocus(event) {
    const across = this.view.heads, cells = [...this.cells.values()];
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    const next = cells[cells.indexOf(event.target) + step];
    if (!next) return;
    event.preventDefault();
    for (const cell of cells) cell.tabIndex = cell === next ? 0 : -1;
    next.focus();
  }

  listenToMap(map) {
    const follow = (event) => {
      const box = map.getBoundingClientRect(), cell = (share, last) => Math.max(0, Math.min(last, Math.floor(share * (last + 1))));
      const step = cell((box.bottom - event.clientY) / box.height, SCALE_STEPS);
      this.move({ k: cell((event.clientX - box.left) / box.width, MAX_K), scale: Number((1 + step / SCALE_STEPS).toFixed(2)) });
    };
    map.onpointerdown = (event) => {
      if (event.button || !this.view.order.length) return;
      map.setPointerCapture(event.pointerId);
      this.dragging = true;
      const before = { k: this.k, scale: this.scale };
      // The browser takes over a swipe that scrolls the page, and that must not steer.
      map.onpointercancel = () => this.move(before);
      if (event.pointerType !== "touch") follow(event);
    };
    map.onpointermove = map.onpointerup = (event) => map.hasPointerCapture(event.pointerId) && follow(event);
    map.onlostpointercapture = () => { this.dragging = false; this.release(); };
  }

  saveMap() {
    const image = element("canvas", { width: 1100, height: 560 }), pen = image.getContext("2d");
    Object.assign(pen, { fillStyle: "#fff", imageSmoothingEnabled: false, font: "20px sans-serif" });
    pen.fillRect(0, 0, image.width, image.height);
    pen.drawImage(this.find("canvas"), 90, 80, 976, 420);
    pen.fillStyle = "#000";
    const labels = [
      [`The margin of ${this.view.model}: blue above 0, orange below, full at ±${FULL_MARGIN}, white if pending`, 90, 30],
      [this.view.prompt.replaceAll("\n", "↵").slice(-90), 90, 60],
      [`Token biases ${Math.round(100 * this.bias)}%, read-out ${Math.round(100 * this.readout)}%`, 90, 552],
      ["× 2", 50, 100], ["Scale", 30, 295], ["× 1", 50, 498], ["0", 92, 528], ["Top-k", 550, 528], [MAX_K, 1044, 528],
    ];
    for (const label of labels) pen.fillText(...label);
    download(`${this.view.file}.png`, image.toDataURL());
  }

  // From the points that the map is drawn from, so that the two cannot differ.
  saveTable() {
    const table = [["top_k", "scale", "token_biases", "readout", "margin", "says", "right", "provenance"]];
    for (let step = 0; step <= SCALE_STEPS; step++) {
      for (let k = 0; k <= MAX_K; k++) {
        const scale = Number((1 + step / SCALE_STEPS).toFixed(2)), point = this.onGrid(k, scale);
        if (!point) continue;
        const source = table.length === 1 ? JSON.stringify(this.view.provenance) : null;
        table.push([k, scale, this.bias, this.readout, Number(point[0].toFixed(4)), point[1], point[2], source]);
      }
    }
    const text = table.map((row) => `${row.map(csvCell).join(",")}\n`).join("");
    download(`${this.view.file}.csv`, `data:text/csv;charset=utf-8,${encodeURIComponent(`\ufeff${text}`)}`);
  }
}
