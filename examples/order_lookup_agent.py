"""The order lookup again, with `toolbound.agent` running the loop."""

import sys
from typing import Annotated

from pydantic import Field

from toolbound.agent import Agent

ORDERS = {"A-1042": "shipped with DHL, arrives on Friday", "B-2210": "waiting for payment"}


def get_order(order_id: Annotated[str, Field(pattern="^[A-Z]-[0-9]{4}$")]) -> str:
    """Look up an order's status and delivery details.

    Args:
        order_id: The order's id.
    """
    return ORDERS.get(order_id, f"There is no order {order_id}.")


agent = Agent([get_order], options={"temperature": 0})

if __name__ == "__main__":
    print(agent.run(" ".join(sys.argv[1:]) or "Where is my order A-1042?"))
