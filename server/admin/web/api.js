// ask returns the node's JSON, or throws what went wrong.
export async function ask(path, question) {
  // fetch refuses a relative address if the page's own holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(25_000), ...(question && { method: "POST", body: JSON.stringify(question) }) });
  if (!reply.ok) throw new Error((await reply.text()).trim(), { cause: reply.status });
  return JSON.parse(await reply.text(), (_, value) => value ?? []); // only an empty list is null
}

// whileVisible repeats a job, with a pause in milliseconds.
export async function whileVisible(pause, job) {
  for (;;) {
    if (!document.hidden) await job();
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? 200 : pause));
  }
}
