// The client of the server's API. A failure is an Error whose message can be shown to the user.

// Local storage is specific to the port, so a second tab finds the token and other servers do not.
const urlToken = new URLSearchParams(location.search).get("token");

export async function callApi(route, body, signal) {
  const token = urlToken ?? localStorage.getItem("token") ?? "";
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}`, "Content-Type": "application/json" };
  const options = body && { method: "POST", body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(`api/${route}`, { ...options, headers, signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server is not responding. Run `finebayes serve` again.");
  }
  if (!response.ok) throw new Error(await response.text());
  localStorage.setItem("token", token);
  return response.json();
}

/**
 * A sequence of requests to one route, of which only the latest matters. A new `key` aborts the pending
 * request. A new body with the same key waits for it, because the server then reuses its cached posterior.
 */
export class RequestChannel {
  #key = null;
  #sentJson = null;
  #latestBody = null;
  #controller = null;

  /** `onResponse` receives `{ data }` or `{ error }`. */
  constructor(route, onResponse) {
    this.route = route;
    this.onResponse = onResponse;
  }

  get isBusy() {
    return this.#controller !== null;
  }

  request(key, body) {
    if (key !== this.#key) this.stop();
    this.#key = key;
    this.#latestBody = body;
    this.#sendLatest();
  }

  stop() {
    this.#controller?.abort();
    this.#controller = this.#sentJson = this.#key = null;
  }

  async #sendLatest() {
    const json = JSON.stringify(this.#latestBody);
    if (this.isBusy || json === this.#sentJson) return;
    this.#sentJson = json;
    const { signal } = (this.#controller = new AbortController());
    const response = await callApi(this.route, this.#latestBody, signal).then(
      (data) => ({ data }),
      (error) => ({ error: error.message }),
    );
    if (signal.aborted) return;
    this.#controller = null;
    this.#sendLatest();
    this.onResponse(response);
  }
}
