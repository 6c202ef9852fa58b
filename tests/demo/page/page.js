// Graphs a PromQL query. Its absolute paths work because `spokegate open` gives the Service an origin of its own.
const RANGE_SECONDS = 300;
const STEP_SECONDS = 5;
const [input, svg, note, table] = ["input", "svg", "#note", "table"].map((selector) => document.querySelector(selector));
let query;

function draw(series, start) {
  const highest = series.flatMap(({ values }) => values).reduce((most, [, value]) => Math.max(most, +value || 0), 0);
  svg.replaceChildren();
  table.replaceChildren();
  series.forEach(({ metric, values }, index) => {
    const colour = `hsl(${210 + index * 137} 70% 48%)`;
    const point = ([time, value]) => [((time - start) / RANGE_SECONDS) * 100, 97 - (value / highest || 0) * 94];
    const line = svg.appendChild(document.createElementNS(svg.namespaceURI, "polyline"));
    line.setAttribute("points", values.map(point).join(" "));
    line.setAttribute("stroke", colour);
    const row = table.insertRow();
    row.style.color = colour;
    row.insertCell().textContent = Object.entries(metric).map((label) => label.join("=")).join(", ");
    row.insertCell().textContent = (+values.at(-1)[1]).toLocaleString();
  });
  note.textContent = series.length ? `The last five minutes, from 0 to ${highest.toLocaleString()}.` : "No data yet.";
}

async function refresh() {
  const end = Date.now() / 1000;
  const start = end - RANGE_SECONDS;
  try {
    const response = await fetch(`/api/v1/query_range?${new URLSearchParams({ query, start, end, step: STEP_SECONDS })}`);
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error ?? answer.message);
    draw(answer.data.result, start);
  } catch (error) {
    note.textContent = error.message;
  }
}

function run(text) {
  query = input.value = text;
  refresh();
}

document.querySelector("nav").onclick = ({ target }) => target.value && run(target.value);
document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  run(input.value);
};
run(document.querySelector("nav button").value);
setInterval(refresh, STEP_SECONDS * 1000);
