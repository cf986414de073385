import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, prompt] = process.argv.slice(2);
const get_order = tool({
  description: "Look up where an order is.",
  inputSchema: z.object({ order_id: z.string() }),
  execute: ({ order_id }) => `The order ${order_id} is in Lisbon.`,
});
const model = createOpenAICompatible({ name: "toolbound", baseURL })("local");
console.log(await streamText({ model, prompt, tools: { get_order }, stopWhen: stepCountIs(3), temperature: 0 }).text);
