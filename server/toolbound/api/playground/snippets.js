// The same conversation as each SDK takes it. A key is never written into a snippet.

function python(value, indent = "    ") {
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Object.entries(value).map(
    ([key, each]) => (open === "{" ? `${JSON.stringify(key)}: ` : "") + python(each, inner),
  );
  const flat = items.join(", ");
  return open + (flat.length < 60 ? flat : `\n${items.map((item) => `${inner}${item},\n`).join("")}${indent}`) + close;
}

function program(imports, client, method, fields) {
  const given = Object.entries(fields).map(([name, value]) => `    ${name}=${python(value)},\n`);
  return `import os\n${imports}\n\nkey = os.environ.get("TOOLBOUND_API_KEY", "unused")
client = ${client}\nreply = client.${method}(\n${given.join("")})\nprint(reply)`;
}

const openai = (url) => ["from openai import OpenAI", `OpenAI(base_url=${python(`${url}/v1`)}, api_key=key)`];
const callsOf = (message) => (message.tool_calls ?? []).map((call) => ({ id: call.id, ...call.function }));
const functionsOf = (body) => body.tools.map((tool) => tool.function);
const named = (body) => body.tool_choice.function?.name;

export const snippets = {
  curl: (url, body) => `curl ${url}/v1/chat/completions \\
  -H "Authorization: Bearer $TOOLBOUND_API_KEY" -H 'Content-Type: application/json' \\
  -d '${JSON.stringify(body, null, 1).replaceAll("'", "'\\''")}'`,

  "Python: OpenAI Chat": (url, body) => program(...openai(url), "chat.completions.create", body),

  "Python: OpenAI Responses": (url, body) =>
    program(...openai(url), "responses.create", {
      model: body.model,
      input: body.messages.flatMap((m) =>
        m.role === "tool"
          ? [{ type: "function_call_output", call_id: m.tool_call_id, output: m.content }]
          : [
              ...(m.content ? [{ role: m.role, content: m.content }] : []),
              ...callsOf(m).map(({ id, ...call }) => ({ type: "function_call", call_id: id, ...call })),
            ],
      ),
      tools: functionsOf(body).map((each) => ({ type: "function", ...each })),
      tool_choice: named(body) ? { type: "function", name: named(body) } : body.tool_choice,
      max_output_tokens: body.max_tokens,
    }),

  "Python: Anthropic": (url, body) =>
    program("from anthropic import Anthropic", `Anthropic(base_url=${python(url)}, api_key=key)`, "messages.create", {
      model: body.model,
      max_tokens: body.max_tokens,
      messages: body.messages.map((m) =>
        m.role === "tool"
          ? { role: "user", content: [{ type: "tool_result", tool_use_id: m.tool_call_id, content: m.content }] }
          : {
              role: m.role,
              content: [
                ...(m.content ? [{ type: "text", text: m.content }] : []),
                ...callsOf(m).map((c) => ({ type: "tool_use", id: c.id, name: c.name, input: JSON.parse(c.arguments) })),
              ],
            },
      ),
      tools: functionsOf(body).map(({ parameters, ...rest }) => ({ ...rest, input_schema: parameters })),
      tool_choice: named(body) ? { type: "tool", name: named(body) } : { type: body.tool_choice.replace("required", "any") },
    }),

  "Python: Gemini": (url, body) => {
    const names = Object.fromEntries(body.messages.flatMap(callsOf).map((call) => [call.id, call.name]));
    const result = (m) => ({ id: m.tool_call_id, name: names[m.tool_call_id], response: { result: m.content } });
    const declarations = functionsOf(body).map(({ parameters, ...rest }) => ({ ...rest, parameters_json_schema: parameters }));
    const client = `genai.Client(api_key=key, http_options={"base_url": ${python(url)}})`;
    return program("from google import genai", client, "models.generate_content", {
      model: body.model,
      contents: body.messages.map((m) => ({
        role: m.role === "assistant" ? "model" : "user",
        parts:
          m.role === "tool"
            ? [{ function_response: result(m) }]
            : [
                ...(m.content ? [{ text: m.content }] : []),
                ...callsOf(m).map((c) => ({ function_call: { id: c.id, name: c.name, args: JSON.parse(c.arguments) } })),
              ],
      })),
      config: {
        max_output_tokens: body.max_tokens,
        tools: [{ function_declarations: declarations }],
        tool_config: {
          function_calling_config: named(body)
            ? { mode: "ANY", allowed_function_names: [named(body)] }
            : { mode: body.tool_choice.replace("required", "any").toUpperCase() },
        },
      },
    });
  },
};
