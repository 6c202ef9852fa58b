// Does what a web UI does, reports what it saw, and leaves for another site.
async function exercise() {
  const redirected = await fetch("/sign-in", { method: "POST", body: "form" });
  const socket = new WebSocket(`ws://${location.host}/socket`);
  socket.onopen = () => socket.send("ping");
  const echo = new Promise((resolve) => {
    socket.onmessage = (message) => resolve(message.data);
    socket.onerror = () => resolve("failed");
  });
  localStorage.setItem("key", "stored");
  return {
    landedAt: new URL(redirected.url).pathname,
    upload: (await (await fetch("/upload", { method: "PUT", body: "x".repeat(3e6) })).json()).bodyLength,
    echo: await echo,
    storage: localStorage.getItem("key"),
    cookies: document.cookie,
    origin: self.origin,
    page: location.pathname + location.search,
  };
}

exercise()
  .catch((error) => ({ error: String(error) }))
  .then((report) => fetch("/report", { headers: { "x-report": JSON.stringify(report) } }))
  .then(() => (location = `${document.body.dataset.otherSite}/#${location.host}`));
