// Draws each chart from the JSON beside it, once it is in an open section.
const ink = getComputedStyle(document.body).color;
const axis = { automargin: true, gridcolor: "#8883", zerolinecolor: "#8886" };
const template = {
  layout: {
    font: { color: ink, family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    margin: { l: 10, r: 30, t: 10, b: 10 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { namelength: -1 },
    modebar: { orientation: "v", bgcolor: "#0000", color: "#888", activecolor: ink },
    xaxis: axis,
    yaxis: axis,
  },
};
const options = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

function noteFirstScreen() {
  document.body.dataset.firstScreenMs ??= Math.round(performance.now());
}

async function draw() {
  for (const plot of document.querySelectorAll(".plot:empty")) {
    if (plot.getBoundingClientRect().top > innerHeight) {
      noteFirstScreen();
      await new Promise((resume) => setTimeout(resume)); // Lets the browser paint and scroll.
    }
    if (plot.closest("details:not([open])") || plot.firstChild) continue;
    const { data, layout } = JSON.parse(plot.previousElementSibling.textContent);
    await Plotly.newPlot(plot, data, { ...layout, template }, options);
  }
  noteFirstScreen();
}

for (const section of document.querySelectorAll("details:not([open])")) {
  section.addEventListener("toggle", draw);
}
draw();
