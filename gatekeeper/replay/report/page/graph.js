// Layered graphs. For steps, a row holds those that may run in parallel, and an arrow means "must finish before".

const SVG = "http://www.w3.org/2000/svg";

function createStepNode(step, position) {
  const notes = [step.serves && `gives ${step.serves}`, step.awaits && `needs ${step.awaits}`, step.auto && "the gate can run it"];
  return createElement("div.node.accent", createElement("code", createElement("b", `${position + 1}. ${step.tool}`)), createElement("code", step.args), notes.map((note) => note && createElement("span.muted", note)));
}

function createArrow(graphRect, from, to) {
  const [start, end] = [from, to].map((node) => node.getBoundingClientRect());
  const [x1, y1] = [start.x + start.width / 2 - graphRect.x, start.bottom - graphRect.y];
  const targetX = Math.max(end.x + 16, Math.min(end.right - 16, start.x + start.width / 2));
  const [x2, y2] = [targetX - graphRect.x, end.y - graphRect.y - 1];
  const path = document.createElementNS(SVG, "path");
  return setAttributes(path, { d: `M${x1} ${y1} C${x1} ${y1 + 14} ${x2} ${y2 - 14} ${x2} ${y2} m-4 -5 l4 5 l4 -5` });
}

function createStepGraph(steps, goal) {
  const stepsWithSuccessors = new Set(steps.flatMap((step) => step.after));
  const predecessors = [...steps.map((step) => step.after), [...steps.keys()].filter((position) => !stepsWithSuccessors.has(position))];
  const nodes = [...steps.map(createStepNode), createElement("div.node.allow", createElement("code", createElement("b", goal)))];
  return layOutGraph(nodes, predecessors);
}

// Returns `nodes` in rows by depth, with an arrow from each index in `predecessors[i]` to node i. A row never wraps.
function layOutGraph(nodes, predecessors) {
  const depths = [];
  const stages = [];
  predecessors.forEach((nodePredecessors, position) => {
    depths.push(Math.max(0, ...nodePredecessors.map((step) => depths[step] + 1)));
    (stages[depths[position]] ??= []).push(nodes[position]);
  });
  const arrows = document.createElementNS(SVG, "svg");
  const element = createElement("div.graph", arrows, stages.map((stage) => createElement("div.stage", stage)));
  new ResizeObserver(() => {
    const graphRect = element.getBoundingClientRect();
    setChildren(arrows, predecessors.map((nodePredecessors, position) => nodePredecessors.map((step) => createArrow(graphRect, nodes[step], nodes[position]))));
  }).observe(element);
  return createElement("div.scroll-container", element);
}
