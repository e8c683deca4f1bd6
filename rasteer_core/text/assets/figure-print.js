// Kaleido prints a figure on a page of the figure's own size, but with margins, which cut off its foot and its side.
document.head.insertAdjacentHTML("beforeend", "<style>@page { margin: 0 } img { display: block }</style>");
