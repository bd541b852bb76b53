// Elements are built from text nodes only, so stored text can never become markup.
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const query = (values = {}) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export const href = (page, values) => `#/${page}?${query(values)}`.replace(/\?$/, "");

export const link = (page, values, ...text) => el("a", { href: href(page, values) }, text);

// A name cannot change the direction of the text around it.
export const name = (text) => el("bdi", {}, text);

export const quiet = (...text) => el("p", { class: "quiet" }, text);

export const notice = (tone, ...text) => el("div", { class: `notice ${tone}` }, text);

export const badge = (tone, text) => [" ", el("span", { class: `badge ${tone}` }, text)];

export const fact = (term, ...value) => [el("dt", {}, term), el("dd", {}, value)];

export const heading = (...text) => el("h1", { tabindex: -1 }, text);

export const number = (value) => value.toLocaleString();

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const joined = (parts, separator = " · ") =>
  parts.filter(Boolean).flatMap((part, index) => (index ? [separator, part] : [part]));

export const field = (label, attributes, tag = "input", ...children) =>
  el("label", {}, el("span", {}, label), el(tag, attributes, children));

export const choice = (label, attributes, options, chosen) =>
  field(label, attributes, "select", options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)));

export const form = (attributes, submit, ...children) => {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return el("form", { ...attributes, onsubmit }, children);
};

export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const time = (iso) => el("time", { datetime: iso, title: iso }, FORMAT.format(new Date(iso)));

// A field shows whole seconds in the browser's zone.
export function toField(iso) {
  const moment = new Date(iso);
  if (!iso || Number.isNaN(moment.getTime())) return "";
  return new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

export const startOfSecond = (value) => value && new Date(value).toISOString();

// Where clocks were put back, a time came twice. A start is the first of the two, and an end the last.
export function endOfSecond(value) {
  if (!value) return value;
  const candidates = [120, 60, 30, 0].map((minutes) => new Date(Date.parse(value) + minutes * 60_000));
  return candidates.find((each) => toField(each) === toField(value)).toISOString().replace("000Z", "999999Z");
}

function refuseSkippedTime({ target }) {
  const isSkipped = !toField(target.value).startsWith(target.value.slice(0, 19));
  target.setCustomValidity(isSkipped ? `Clocks in ${ZONE} skipped this time.` : "");
}

export const timeField = (label, attributes) =>
  field(label, { type: "datetime-local", step: 1, max: "9999-01-01T00:00", oninput: refuseSkippedTime, ...attributes });

// When, by whom and why
export const act = ({ time: when, actor, reason }) => [
  when && ["on ", time(when)],
  actor && [" by ", name(actor)],
  ".",
  reason && [" Reason: ", name(reason)],
];

export function focus(node) {
  if (!node) return;
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
  node.scrollIntoView({ block: "nearest" });
}
