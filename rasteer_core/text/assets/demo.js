// The demo's page around the board. Everything that it shows is in the file, and is set as text.

const RELIABLE = [142, 79, 194];
const { acts, accuracy, pairs } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const withChips = (sentence) => sentence.split(/«([^«»]+)»/).map((text, place) => (place % 2 ? chip(text) : text));
const board = new Board(document, () => {}, true);
let act, isFitted = false, pairNumber = 0, runNumber = 0;

// A row of buttons. Gives the function that marks one of them as pressed.
function choices(id, labels, choose) {
  const buttons = labels.map((label, number) => element("button", { onclick: () => choose(number) }, ...label));
  byId(id).replaceChildren(...buttons);
  return (chosen) => buttons.forEach((button, number) => { button.ariaPressed = number === chosen; });
}

function showPlan(fitted, sliders = {}) {
  isFitted = fitted;
  byId("fit").ariaPressed = fitted;
  byId("story").replaceChildren(...withChips(fitted ? act.fitted.sentence : act.story));
  board.dragging = false;
  board.show({ ...(fitted ? act.fitted.view : act.view) });
  board.showRows(fitted ? {} : act.rows);
  board.move(sliders);
  if (fitted) board.find(".status span").textContent = "Move a slider to go back to the ranked heads.";
}

function showHeaps() {
  const pair = pairs[pairNumber], run = pair.runs[runNumber], share = Number(byId("removed").value);
  const { figure, right } = heaps(pair, run, share);
  markPair(pairNumber);
  markRun(runNumber);
  byId("heaps").replaceChildren(figure);
  byId("finding").replaceChildren(...withChips(run.sentence));
  ["first", "second"].forEach((kind, place) => byId(`${kind}-kind`).replaceChildren(...withChips(pair.kinds[place])));
  byId("balance").textContent =
    `${Math.round(100 * right)}% right · separation ${run.separation.toFixed(2)} · prior ${withSign((1 - share) * run.prior)}`;
  byId("share").textContent = `${Math.round(100 * share)}%`;
}

function showAct(number) {
  act = acts[number];
  markAct(number);
  byId("verdict").replaceChildren(...withChips(act.sentence));
  document.querySelectorAll(".traced").forEach((arcs, place) => { arcs.hidden = place !== number; });
  byId("fit").hidden = !act.fitted;
  Object.assign(byId("act"), { hidden: !acts[number + 1], textContent: "The next prompt", onclick: () => showAct(number + 1) });
  byId("causes").replaceChildren(...act.maps.map(([title, values]) => {
    const reach = Math.max(...values.flat().map(Math.abs)) || 1;
    const colour = (value) => rgba(value > 0 ? FOR : AGAINST, 0.04 + Math.abs(value) / reach);
    return heatmap(title, values, { low: -reach, high: reach, colour, label: withSign });
  }));
  showPlan(false);
  if (pairs.length) {
    pairNumber = act.pair ?? pairNumber;
    showHeaps();
  }
}

const markAct = choices("acts", acts.map((each, number) => [`${number + 1}. ${each.title}`]), showAct);
let markPair, markRun;
if (pairs.length) {
  const labels = pairs.map(({ answers: [first, second] }) => [chip(first), " or ", chip(second)]);
  markPair = choices("pairs", labels, (number) => { pairNumber = number; showHeaps(); });
  markRun = choices("runs", pairs[0].runs.map((run) => [run.label]), (number) => { runNumber = number; showHeaps(); });
  byId("removed").oninput = showHeaps;
}
byId("fit").onclick = () => showPlan(!isFitted);
// A swipe over the map may only be scrolling, so a finger leaves the fitted plan when it lifts.
const leaveFitted = () => isFitted && showPlan(false, { k: board.k, scale: board.scale, bias: board.bias });
board.find(".sliders").addEventListener("input", leaveFitted);
board.find(".map").addEventListener("pointerdown", (event) => event.pointerType !== "touch" && leaveFitted());
board.find(".map").addEventListener("pointerup", leaveFitted);
const shares = { low: 0, high: 1, colour: (value) => rgba(RELIABLE, 0.05 + value), label: (value) => `${Math.round(100 * value)}%` };
byId("reliability").append(...accuracy.map(([name, values]) => heatmap(name, values, shares)));
showAct(0);
