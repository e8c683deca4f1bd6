// Routes as arcs. Every arc is in the drawing already, so the slider only shows and hides.

export default function ({ parentElement: root, data, setTriggerValue }) {
  const slider = root.querySelector("input");
  const holder = root.querySelector(".drawing");
  const all = (selector) => [...holder.querySelectorAll(selector)];

  function load() {
    const focused = root.activeElement?.dataset ?? {};
    const isFirst = !holder.markup;
    holder.innerHTML = holder.markup = data.drawing;
    // A long row scrolls rather than shrink past reading, and opens at the last token.
    holder.firstElementChild.style.minWidth = `${0.8 * holder.firstElementChild.viewBox.baseVal.width}px`;
    if (isFirst) holder.scrollLeft = holder.scrollWidth;
    for (const part of all("[data-route], [data-bracket]")) {
      part.tabIndex = 0;
      part.role = "button";
      if (part.dataset.route === focused.route && part.dataset.bracket === focused.bracket) part.focus();
    }
  }

  function show() {
    root.querySelector("output").value = data.captions[slider.value];
    slider.ariaValueText = data.captions[slider.value];
    for (const part of all("[data-rank]")) {
      const { route, of, rank, blocked } = part.dataset;
      const isChosen = (route ?? of) === data.chosen;
      part.setAttribute("display", isChosen || blocked || rank < data.sizes[slider.value] ? "inline" : "none");
      if (route) part.ariaPressed = isChosen;
    }
  }

  function choose({ target }) {
    const { route, bracket } = target.closest("[tabindex]")?.dataset ?? {};
    if (route) setTriggerValue("action", { route });
    if (bracket) setTriggerValue("action", { bracket: Number(bracket) });
  }

  function download() {
    const link = document.createElement("a");
    const markup = new XMLSerializer().serializeToString(holder.firstElementChild);
    link.href = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
    link.download = `${data.name}.svg`;
    link.click();
    URL.revokeObjectURL(link.href);
  }

  if (holder.markup !== data.drawing) load();
  // The page may be drawn again in the middle of a drag, and must not pull the slider back.
  slider.max = data.sizes.length - 1;
  if (slider.given !== data.count) slider.value = data.sizes.indexOf((slider.given = data.count));
  slider.oninput = show;
  slider.onchange = () => setTriggerValue("action", { count: data.sizes[slider.value] });
  holder.onclick = choose;
  holder.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(event);
  };
  root.querySelector("button").onclick = download;
  show();
}
