// Plotly's camera icon would cover a corner of every figure, and it takes one format. So it is hidden, and the buttons
// below a figure press it with their own format, since Streamlit keeps Plotly itself out of reach.
window.savesFigures ??= (() => {
  const figure = "[class*=st-key-figure-]";
  const style = document.head.appendChild(document.createElement("style"));
  style.textContent = `${figure} .modebar-container { display: none }`;
  document.addEventListener("click", ({ target }) => {
    const button = target.closest(".save-png, .save-svg");
    const plot = button?.closest(figure).querySelector(".js-plotly-plot");
    if (!plot) return;
    const { format } = button.dataset;
    Object.assign(plot._context.toImageButtonOptions, { format, scale: format === "png" ? 2 : 1 });
    plot.querySelector(".modebar-btn").click();
  });
  return true;
})();
