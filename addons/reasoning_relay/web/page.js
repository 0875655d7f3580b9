// mitmweb never tells the server which flow is selected. So put this tab's own selection in the place of `@focus`.
const send = window.fetch;
window.fetch = (url, options) => {
  if (!String(url).includes("/commands/reasoning.save") || !options?.body) return send(url, options);
  const selected = location.hash.match(/^#\/flows\/([0-9a-f-]{36})/)?.[1] ?? "0";
  const given = JSON.parse(options.body).arguments.map((one) => (one === "@focus" ? `@${selected}` : one));
  return send(url, { ...options, body: JSON.stringify({ arguments: given }) });
};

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
window.addEventListener("input", noteDraft, true);
window.addEventListener("focusout", dropDraft, true);
