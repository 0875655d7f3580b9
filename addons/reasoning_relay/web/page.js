const send = window.fetch;
window.fetch = (url, options) => {
  if (url.includes?.("/commands/reasoning.save") && options?.body) return send(url, withTheSelection(options));
  if (url.endsWith?.("/options") && options?.method === "PUT") return setOption(url, options);
  if (url.endsWith?.("/flows/dump")) return openFile(url, options);
  return send(url.endsWith?.("/request/content.data") ? `${url}?indent=1` : url, options); // as only the editor does
};

// mitmweb never tells the server which flow is selected. So put this tab's own selection in the place of `@focus`.
function withTheSelection(options) {
  const selected = location.hash.match(/^#\/flows\/([0-9a-f-]{36})/)?.[1] ?? "0";
  const given = JSON.parse(options.body).arguments.map((one) => (one === "@focus" ? `@${selected}` : one));
  return { ...options, body: JSON.stringify({ arguments: given }) };
}

// File > Open would say nothing of a file that is refused.
async function openFile(url, options) {
  const response = await send(url, options);
  if (!response.ok) alert(await response.clone().text());
  return response;
}

// When a reply ends its comment changes, and mitmweb would write that over what is being typed. So put the draft back.
let draft = null;
const restoreDraft = new MutationObserver(() => {
  if (!draft || draft.box.textContent === draft.text) return;
  draft.box.textContent = draft.text;
  const text = draft.box.firstChild;
  if (text) getSelection().collapse(text, Math.min(draft.caret, text.length));
});
const noteDraft = ({ target: box }) => {
  if (!box.matches?.(".flow-detail section.timing > .inline-input")) return;
  draft = { box, text: box.textContent, caret: getSelection().focusOffset };
  restoreDraft.observe(box, { childList: true, characterData: true, subtree: true });
};
const dropDraft = () => {
  draft = null;
  restoreDraft.disconnect();
};
window.addEventListener("input", noteDraft, true); // before any other listener, or the observer undoes the keystroke
window.addEventListener("focusout", dropDraft, true);

// The options editor turns a refused value red, but does not say why.
async function setOption(url, options) {
  const field = document.getElementsByName(Object.keys(JSON.parse(options.body))[0])[0];
  if (field && field === listBeingTyped) await new Promise((resolve) => (sendTheList = resolve));
  const response = await send(url, options);
  if (field) field.parentElement.dataset.refusal = await response.clone().text();
  return response;
}

// It would also apply every keystroke. So it hears of a value at Enter, or on leaving the field but not the window.
const isAnOption = (target) => target.matches?.("input.input[name]");
const typedInto = new WeakSet(); // any other field may hold a mask, which must not become its value
const holdBack = (event) => {
  if (!event.isTrusted || !isAnOption(event.target)) return;
  if (event.type === "input") typedInto.add(event.target);
  event.stopPropagation();
};
const apply = ({ target }) => typedInto.delete(target) && target.dispatchEvent(new Event("change", { bubbles: true }));
window.addEventListener("input", holdBack, true);
window.addEventListener("change", holdBack, true);
window.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && apply(event), true);
window.addEventListener("focusout", (event) => document.hasFocus() && apply(event), true);

// In a list, Enter also starts a new line, which the editor must hear of. So there only its request is held back.
let listBeingTyped = null;
let sendTheList = null;
const noteTheList = ({ target, inputType }) => {
  if (!target.matches?.("textarea.input[name]")) return;
  [listBeingTyped, sendTheList] = [inputType === "insertLineBreak" ? null : target, null];
};
const applyTheList = () => sendTheList?.();
window.addEventListener("input", noteTheList, true);
window.addEventListener("keydown", (event) => event.key === "Escape" && applyTheList(), true);
window.addEventListener("focusout", () => document.hasFocus() && applyTheList(), true);

// The View menu may open below the pane's edge.
const showTheMenu = () => document.querySelector(".contentview .dropdown-menu")?.scrollIntoView({ block: "nearest" });
window.addEventListener("click", () => requestAnimationFrame(showTheMenu));

// Follow a running reply to its end, past mitmweb's limit of lines, unless its reader has scrolled up.
let followed = null; // the page's address while it shows that reply
let isAtTheEnd = true;
new MutationObserver(() => {
  const title = document.querySelector(".contentview h5")?.textContent;
  const reply = title?.startsWith("Reply") && document.querySelector(".contentview pre");
  const isRunning = reply && reply.firstChild.textContent.startsWith("STILL STREAMING");
  if (isRunning && followed !== location.hash) [followed, isAtTheEnd] = [location.hash, true];
  if (!reply || followed !== location.hash) followed = null;
  if (!followed) return;
  const showMore = reply.querySelector("button");
  showMore?.click();
  if (isAtTheEnd) reply.closest("section").scrollTop = reply.closest("section").scrollHeight;
  if (!isRunning && !showMore) followed = null;
}).observe(document, { childList: true, characterData: true, subtree: true });
const noteScrolling = ({ target: pane }) => {
  if (pane.matches?.(".flow-detail section")) isAtTheEnd = pane.scrollHeight - pane.scrollTop < pane.clientHeight + 40;
};
window.addEventListener("scroll", noteScrolling, true);
