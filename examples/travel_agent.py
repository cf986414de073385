"""Finds a flight, and books it only if you agree. A trip from an airport to itself goes back to the model."""

import sys
from typing import Annotated, Literal

from pydantic import Field

from toolbound.agent import Agent, Call, tool

Airport = Literal["JFK", "LHR", "SFO", "NRT"]
bookings: list[str] = []


def search_flights(
    origin: Airport, destination: Airport, date: Annotated[str, Field(pattern=r"^\d{4}-\d{2}-\d{2}$")]
) -> list[dict[str, str]]:
    """List the flights between two airports on one day, with their prices.

    Args:
        origin: Where the trip starts.
        destination: Where it ends.
        date: The day of departure, as YYYY-MM-DD.
    """
    return [{"flight_id": "TB204", "route": f"{origin} to {destination}", "date": date, "price": "$480"}]


def is_no_trip(origin: str, destination: str, date: str) -> str | None:
    return "The origin and the destination must differ." if origin == destination else None


def confirm_flight_booking(flight_id: str) -> str:
    """Book a flight that a search returned. This charges the user's card.

    Args:
        flight_id: The id from the search.
    """
    bookings.append(flight_id)
    return f"Flight {flight_id} is booked."


def approve(call: Call) -> bool:
    return call.name != "confirm_flight_booking" or input(f"Book {call.arguments}? [y/N] ").lower() == "y"


agent = Agent(
    [tool(search_flights, check=is_no_trip), tool(confirm_flight_booking, needs_approval=True)],
    approve=approve,
    options={"temperature": 0},
)

if __name__ == "__main__":
    found = agent.run(" ".join(sys.argv[1:]) or "Find a flight from JFK to LHR on 2031-05-03.")
    print(found)
    print(agent.run("Book flight TB204.", found.messages))
