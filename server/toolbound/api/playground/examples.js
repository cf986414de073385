const text = (description, more) => ({ type: "string", description, ...more });
const tool = (name, description, properties) => ({
  name,
  description,
  parameters: { type: "object", properties, required: Object.keys(properties) },
});
const airport = (description) => ({ enum: ["JFK", "LHR", "SFO", "NRT"], description });

export const examples = {
  "Order lookup": {
    question: "Where is my order A-1042?",
    tools: [
      tool("get_order", "Look up an order's status and delivery date.", {
        order_id: text("The order's id.", { pattern: "^[A-Z]-[0-9]{4}$" }),
      }),
    ],
  },
  Flights: {
    question: "Find me a flight from New York to Tokyo on 3 May 2031.",
    tools: [
      tool("search_flights", "List the flights between two airports on one day, with prices.", {
        origin: airport("Where the trip starts."),
        destination: airport("Where it ends."),
        date: text("The day of departure.", { format: "date" }),
      }),
    ],
  },
  "A value out of range": {
    question: "Set the volume to 250.",
    tools: [tool("set_volume", "Set the volume.", { level: { type: "integer", minimum: 0, maximum: 100 } })],
  },
};
