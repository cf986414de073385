// Whatever a model or a tool wrote reaches the page through textContent only.
import { examples } from "./examples.js";
import { snippets } from "./snippets.js";

const $ = (id) => document.getElementById(id);
const base = new URL(".", location.href).href.slice(0, -1);
const MODES = ["auto", "required", "none"];
const MOST_TOKENS = 2048;
let messages = [];
let tools = [];
let toolsError = "";
let linted = Promise.resolve();
let lintTimer, running, lastBody;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function fill(select, options) {
  const chosen = select.value;
  select.replaceChildren(...options.map(([label, value]) => new Option(label, value, false, value === chosen)));
}

async function request(path, body, signal) {
  const headers = { Authorization: `Bearer ${$("key").value}`, "Content-Type": "application/json" };
  const response = await fetch(base + path, { method: body === undefined ? "GET" : "POST", headers, body, signal });
  if (response.status === 401) $("key-field").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function lint() {
  const text = $("tools").value;
  let report = { tools: [], tokens: {}, findings: [] };
  let failure = "";
  try {
    report = await (await request("/toolbound/lint", text.trim() || "[]")).json();
  } catch (error) {
    failure = error.message;
  }
  if (text !== $("tools").value) return;
  [tools, toolsError] = [report.tools, failure];
  const costs = Object.entries(report.tokens);
  const total = costs.reduce((sum, [, count]) => sum + count, 0);
  $("cost").textContent = failure || `${total} tokens: ${costs.map((cost) => cost.join(" ")).join(", ") || "no tools"}`;
  $("findings").replaceChildren(
    ...report.findings.map((each) =>
      element("li", each.level, `${each.tools.join(", ") || "All"}: ${each.problem}`, element("small", "", each.fix)),
    ),
  );
  fill($("choice"), [...MODES.map((mode) => [mode, mode]), ...costs.map(([name]) => [name, `:${name}`])]);
  showSnippet();
}

function lintNow() {
  clearTimeout(lintTimer);
  lintTimer = undefined;
  linted = lint();
}

function bodyFor(conversation) {
  const choice = $("choice").value;
  const tool_choice = MODES.includes(choice) ? choice : { type: "function", function: { name: choice.slice(1) } };
  return { model: "local", messages: conversation, tools, tool_choice, max_tokens: MOST_TOKENS };
}

function showSnippet() {
  const body = lastBody ?? bodyFor([{ role: "user", content: $("question").value }]);
  $("snippet").textContent = snippets[$("language").value](base, body);
  $("copy").textContent = "Copy";
}

function say(role, label, ...children) {
  return $("chat").appendChild(element("li", role, element("small", "", label), ...children));
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice(6)));
  }
}

function showTrace({ trace, adjusted = [], refused, catalogue }, usage, finish) {
  const cached = Math.round((100 * usage.prompt_tokens_details.cached_tokens) / usage.prompt_tokens);
  $("figures").textContent = [
    `${trace.seconds.toFixed(2)} s, ${usage.completion_tokens} tokens in ${trace.passes} passes, ended with ${finish}.`,
    `${cached}% of the prompt's ${usage.prompt_tokens} tokens were cached.`,
    ...(catalogue ? ["The model chose from the catalogue."] : []),
    ...adjusted.map((each) => `Its first value for ${each.path} broke ${each.keyword}.`),
    ...(refused ? [`A call was given up: ${JSON.stringify(refused.wanted)} broke ${refused.keyword}.`] : []),
  ].join(" ");
  $("tokens").replaceChildren(
    ...trace.tokens.map(([text, source]) => Object.assign(element("span", source, text), { title: source })),
  );
  $("prompt").textContent = trace.prompt;
}

async function read(response, item) {
  const message = { role: "assistant", content: "" };
  const [thought, text] = [item.appendChild(element("p", "quiet")), item.appendChild(element("p", ""))];
  let last;
  for await (const chunk of chunksOf(response)) {
    if (chunk.error) throw new Error(chunk.error.message);
    if (chunk.usage) showTrace(last.toolbound, chunk.usage, last.finish_reason);
    if (!(last = chunk.choices[0] ?? last) || chunk.usage) continue;
    thought.append(last.delta.reasoning_content ?? "");
    text.append(last.delta.content ?? "");
    for (const { index, ...call } of last.delta.tool_calls ?? []) {
      (message.tool_calls ??= []).push(call);
      item.append(element("pre", "", `${call.function.name} ${call.function.arguments}`));
    }
  }
  if (last.finish_reason === "length") item.append(element("small", "", "The output limit cut this reply short."));
  return { ...message, content: text.textContent, ...(thought.textContent && { reasoning_content: thought.textContent }) };
}

// The conversation changes only when the reply is whole, so a failed turn can be sent again.
async function turn(added) {
  if (running) return false;
  running = new AbortController();
  const shown = added.map((message) => say(message.role, message.role === "user" ? "You" : "Result", message.content));
  shown.push(say("assistant", "Model"));
  [$("error").textContent, $("stop").hidden] = ["", false];
  try {
    if (lintTimer) lintNow();
    await linted;
    if (toolsError) throw new Error(toolsError);
    lastBody = bodyFor([...messages, ...added]);
    showSnippet();
    const extra = { stream: true, stream_options: { include_usage: true }, toolbound: { trace: true } };
    const response = await request("/v1/chat/completions", JSON.stringify({ ...lastBody, ...extra }), running.signal);
    const reply = await read(response, shown.at(-1));
    messages = [...lastBody.messages, reply];
    $("results")?.remove();
    if (reply.tool_calls) askForResults(reply.tool_calls);
    else $("question").focus();
    return true;
  } catch (error) {
    shown.forEach((item) => item.remove());
    if (error.name !== "AbortError") $("error").textContent = error.message;
    return false;
  } finally {
    [running, $("stop").hidden] = [undefined, true];
  }
}

function askForResults(calls) {
  const fields = calls.map(() => document.createElement("input"));
  const labels = calls.map((call, at) => element("label", "", `Result of ${call.function.name} `, fields[at]));
  const form = element("form", "", ...labels, element("button", "", "Send the results"));
  form.onsubmit = (event) => {
    event.preventDefault();
    if ($("choice").value !== "none") $("choice").value = "auto";
    turn(calls.map((call, at) => ({ role: "tool", tool_call_id: call.id, content: fields[at].value })));
  };
  say("tool", "You play the tool", form).id = "results";
  fields[0].focus();
}

function clear() {
  running?.abort();
  [messages, lastBody] = [[], undefined];
  $("chat").replaceChildren();
  $("error").textContent = "";
}

function useExample() {
  const example = examples[$("example").value];
  clear();
  [$("tools").value, $("question").value] = [JSON.stringify(example.tools, null, 2), example.question];
  lintNow();
}

async function showModel() {
  const [model] = (await (await request("/v1/models")).json()).data;
  $("model").textContent = `${model.id}, ${model.max_model_len} tokens of context`;
}

$("ask").onsubmit = async (event) => {
  event.preventDefault();
  const content = $("question").value;
  if (!content.trim() || running) return;
  $("question").value = "";
  if (!(await turn([{ role: "user", content }]))) $("question").value ||= content;
};
$("question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("ask").requestSubmit();
};
$("tools").oninput = () => {
  clearTimeout(lintTimer);
  lintTimer = setTimeout(lintNow, 250);
};
$("copy").onclick = async () => {
  getSelection().selectAllChildren($("snippet"));
  await navigator.clipboard?.writeText($("snippet").textContent);
  $("copy").textContent = navigator.clipboard ? "Copied" : "Selected";
};
$("key").onchange = () => showModel().then(lintNow, (error) => ($("model").textContent = error.message));
$("stop").onclick = () => running?.abort();
$("clear").onclick = clear;
$("example").onchange = useExample;
$("language").onchange = $("choice").onchange = showSnippet;

fill($("example"), Object.keys(examples).map((name) => [name, name]));
fill($("language"), Object.keys(snippets).map((name) => [name, name]));
fill($("choice"), MODES.map((mode) => [mode, mode]));
useExample();
$("key").onchange();
