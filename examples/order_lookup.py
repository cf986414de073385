"""A whole tool loop through the unmodified `openai` SDK: question, call, result, answer.

Start the server, then run: python examples/order_lookup.py "Where is my order A-1042?"
"""

import json
import os
import sys

from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam

ORDERS = {
    "A-1042": {"status": "shipped", "carrier": "DHL", "arrives": "Friday"},
    "B-2210": {"status": "waiting for payment"},
}
GET_ORDER: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "get_order",
        "description": "Look up an order's status and delivery details.",
        "parameters": {
            "type": "object",
            "properties": {
                "order_id": {
                    "type": "string",
                    "pattern": "^[A-Z]-[0-9]{4}$",
                    "description": "The order's id.",
                }
            },
            "required": ["order_id"],
        },
    },
}
MOST_LAPS = 4


def get_order(order_id: str) -> dict[str, str]:
    return ORDERS.get(order_id, {"error": f"There is no order {order_id}."})


def answer(client: OpenAI, question: str) -> str:
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": question}]
    for _ in range(MOST_LAPS):
        reply = client.chat.completions.create(
            model="local", messages=messages, tools=[GET_ORDER], temperature=0
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message.to_dict())  # type: ignore[arg-type]
        for call in message.tool_calls:
            assert call.type == "function"
            result = json.dumps(get_order(**json.loads(call.function.arguments)))
            print(f"call: {call.function.name} {call.function.arguments}\nresult: {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise SystemExit(f"No answer after {MOST_LAPS} laps.")


if __name__ == "__main__":
    local = OpenAI(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key="unused")
    print("answer:", answer(local, " ".join(sys.argv[1:]) or "Where is my order A-1042?"))
