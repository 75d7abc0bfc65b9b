// Requests to the approvals API. A failure throws an Error with a message for the approver and the HTTP `status`.
const TIMEOUT_MS = 8000;

let token = "";

export function setToken(text) {
  // A header cannot carry other characters, and no token has them.
  token = text.trim().replace(/[^!-~]/g, " ");
}

export async function sendRequest(path, body) {
  let response, text;
  try {
    response = await fetch(`v1/${path}`, {
      method: body ? "POST" : "GET",
      headers: { ...(token && { Authorization: `Bearer ${token}` }), "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch (error) {
    throw new Error(error instanceof TypeError ? "the connection failed" : "the server did not respond in time");
  }
  let content;
  try {
    content = JSON.parse(text);
  } catch {
    // A proxy's error page, which the status describes.
  }
  if (response.ok && content) return content;
  const message = content?.error?.message ?? `the server returned HTTP ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}
