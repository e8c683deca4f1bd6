// The graph of a circuit. Every size's drawing is here already, so the slider waits for nothing.

export default function ({ parentElement: root, data, setTriggerValue }) {
  const slider = root.querySelector("input");
  const holder = root.querySelector(".drawing");
  const list = root.querySelector("select");
  const headline = document.querySelector(".st-key-circuit-headline .lead");
  const all = (selector) => [...holder.querySelectorAll(selector)];

  function draw() {
    const markup = data.drawings[slider.value];
    const size = data.sizes[slider.value].toLocaleString("en");
    root.querySelector("output").value = size;
    slider.setAttribute("aria-valuetext", size);
    if (headline) headline.textContent = data.sentences[slider.value];
    if (holder.markup !== markup) {
      holder.innerHTML = holder.markup = markup;
      const options = all(".edge").map((edge) => new Option(edge.textContent, edge.dataset.rank));
      list.replaceChildren(new Option("No edge: choose one here, or click it", 0), ...options.reverse());
    }
    for (const node of all(".node:not([data-name=embed], [data-name=logits])")) node.tabIndex = 0;
    mark(list.chosen);
  }

  function mark(rank) {
    list.chosen = rank;
    const edge = holder.querySelector(`.edge[data-rank="${rank}"]`);
    list.value = edge ? rank : 0;
    const ends = edge ? [edge.dataset.source, edge.dataset.target] : [];
    for (const other of all(".edge")) other.classList.toggle("chosen", other === edge);
    for (const node of all(".node")) node.classList.toggle("chosen", ends.includes(node.dataset.name));
    if (!edge) return;
    holder.querySelector(".node").before(edge); // over the other edges
    const { left, width } = edge.getBoundingClientRect();
    holder.scrollLeft += left + width / 2 - holder.getBoundingClientRect().left - holder.clientWidth / 2;
  }

  function cut(rank) {
    mark(rank);
    setTriggerValue("action", { edge: rank });
  }

  // The headline is as tall as its longest sentence, or it would move the slider under the pointer.
  function reserveHeadline() {
    headline.style.minHeight = "";
    const heights = data.sentences.map((sentence) => ((headline.textContent = sentence), headline.offsetHeight));
    headline.style.minHeight = `${Math.max(...heights)}px`;
  }

  function isolate({ target }) {
    const name = target.closest?.(".node")?.dataset.name;
    const near = new Set([name]);
    for (const edge of all(".edge")) {
      const ends = [edge.dataset.source, edge.dataset.target];
      edge.classList.toggle("faded", Boolean(name) && !ends.includes(name));
      if (ends.includes(name)) ends.forEach((end) => near.add(end));
    }
    for (const node of all(".node")) node.classList.toggle("faded", Boolean(name) && !near.has(node.dataset.name));
  }

  function choose({ target }) {
    const node = target.closest(".node[tabindex]");
    const edge = target.closest(".edge");
    if (node) setTriggerValue("action", { node: node.dataset.name });
    if (edge) cut(Number(edge.dataset.rank));
  }

  function download() {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([holder.markup], { type: "image/svg+xml" }));
    link.download = `${data.name}-${data.sizes[slider.value]}.svg`;
    link.click();
    URL.revokeObjectURL(link.href);
  }

  // The page may be drawn again in the middle of a drag, and must not pull the slider back.
  slider.max = data.sizes.length - 1;
  if (slider.given !== data.size) slider.value = data.sizes.indexOf((slider.given = data.size));
  if (list.given !== data.chosen) list.chosen = list.given = data.chosen;
  if (headline) reserveHeadline();
  root.querySelector(".outcome").textContent = data.outcome || "Choose an edge to see what cutting it really does.";
  list.onchange = () => cut(Number(list.value));
  slider.oninput = draw;
  slider.onchange = () => setTriggerValue("action", { size: data.sizes[slider.value] });
  holder.onpointerover = holder.onpointerleave = isolate;
  holder.onclick = choose;
  holder.onkeydown = (event) => event.key === "Enter" && choose(event);
  holder.onkeyup = isolate;
  root.querySelector("button").onclick = download;
  draw();
}
