// Plotly draws a heatmap as one bitmap, which blurs in print and cannot be edited. It exports a figure by drawing it
// again off the page and serialising that SVG, so at that moment each bitmap is swapped for a rectangle a cell.
window.exportsCells ??= (() => {
  const pen = document.createElement("canvas").getContext("2d");

  function channels(colour) {
    pen.fillStyle = colour; // it reads back as #rrggbb, or as rgba(r, g, b, a)
    const text = pen.fillStyle;
    if (text[0] !== "#") return text.match(/[\d.]+/g).map(Number);
    return [...text.match(/\w\w/g).map(pair => parseInt(pair, 16)), 1];
  }

  function scaleOf(trace) {
    const { colorscale, reversescale, cmin = trace.zmin, cmax = trace.zmax } = trace._colorAx ?? trace;
    const stops = colorscale.map(([place, colour]) => [place, channels(colour)]);
    return value => {
      const share = Math.min(1, Math.max(0, (value - cmin) / (cmax - cmin || 1)));
      const place = reversescale ? 1 - share : share;
      const above = Math.max(1, stops.findIndex(([stop]) => stop >= place));
      const [[start, low], [end, high]] = stops.slice(above - 1, above + 1);
      return low.map((channel, index) => channel + (high[index] - channel) * (place - start) / (end - start || 1));
    };
  }

  // A cell's start and length in pixels, less the gap. A gap that would swallow the cell is left out.
  function span(axis, edges, index, gap) {
    const ends = [axis.c2p(edges[index]), axis.c2p(edges[index + 1])];
    const whole = Math.abs(ends[1] - ends[0]);
    const inset = whole > 3 * gap ? gap : 0;
    return [Math.min(...ends) + inset / 2, whole - inset].map(pixels => pixels.toFixed(2));
  }

  function drawCells(image) {
    const { x, y, z, trace } = image.parentNode.__data__[0];
    const layout = image.closest(".js-plotly-plot")._fullLayout;
    const { xaxis, yaxis } = layout._plots[trace.xaxis + trace.yaxis];
    const colourOf = scaleOf(trace);
    const cells = made("g", { class: "cells" });
    z.forEach((row, up) => row.forEach((value, across) => {
      if (!Number.isFinite(value)) return;
      const [left, width] = span(xaxis, x, across, trace.xgap ?? 0);
      const [top, height] = span(yaxis, y, up, trace.ygap ?? 0);
      const [red, green, blue, alpha] = colourOf(value);
      const fill = `rgb(${[red, green, blue].map(Math.round)})`;
      cells.append(made("rect", { x: left, y: top, width, height, fill, "fill-opacity": alpha.toFixed(3) }));
    }));
    image.replaceWith(cells);
  }

  // Not from markup: Streamlit drops any script that holds a tag.
  function made(tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  const serialise = XMLSerializer.prototype.serializeToString;
  XMLSerializer.prototype.serializeToString = function (node) {
    if (node.matches?.("svg.main-svg")) node.querySelectorAll(".hm > image").forEach(drawCells);
    return serialise.call(this, node);
  };
  return true;
})();
