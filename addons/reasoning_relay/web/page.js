// mitmweb never tells the server which flow is selected. So put this tab's own selection in the place of `@focus`.
const send = window.fetch;
window.fetch = (url, options) => {
  if (!String(url).includes("/commands/reasoning.save") || !options?.body) return send(url, options);
  const selected = location.hash.match(/^#\/flows\/([0-9a-f-]{36})/)?.[1] ?? "0";
  const given = JSON.parse(options.body).arguments.map((one) => (one === "@focus" ? `@${selected}` : one));
  return send(url, { ...options, body: JSON.stringify({ arguments: given }) });
};
