"use strict";
// Entries' text reaches the page only as text nodes and attribute values, never as markup.

const { boards, groups, sees } = JSON.parse(document.getElementById("data").textContent);
const MEAN = "mean"; // stands among a board's ratios for the mean over them
const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const label = (row) => (row.changes ? `${row.name} (${row.changes})` : row.name);
const whole = (value) => value.toLocaleString("en");

function signed(value) {
  const size = Math.abs(value).toFixed(1);
  return (value < 0 && Number(size) ? "−" : "+") + size;
}

function duration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(0)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// A command with a button that copies it. Without a clipboard, as on plain http, it is selected.
function copyable(command) {
  const code = html("code", { class: "command" }, command.split(/(\s+)/).map((word) => (word.trim() ? html("span", {}, word) : word)));
  async function click() {
    getSelection().selectAllChildren(code);
    const copied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  }
  const button = html("button", { class: "action", "aria-live": "polite", click }, "Copy");
  return html("div", { class: "copyable" }, code, button);
}

// A long name breaks before a +, if it must.
const breakable = (name) => name.split(/(?=\+)/).map((part) => [html("wbr", {}), part]);

