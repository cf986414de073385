"""Searches, reads and reports, on a small made-up web. Each phase offers only the tools that it needs."""

import sys
from typing import Annotated

from pydantic import Field

from toolbound.agent import Agent, Run, ToolError, tool

PAGES = {
    "https://example.org/tides": "Tidal power: the Lune barrage produces 240 megawatts and opened in 2019.",
    "https://example.org/wind": "Offshore wind: the Gannet array has 87 turbines.",
}
NOTES = {
    "holiday": "Staff get 28 days of holiday.",
    "expenses": "Expenses are due by the fifth of the month.",
}


def web_search(query: str, top_k: Annotated[int, Field(ge=1, le=5)] = 3) -> list[str]:
    """Search the public web for a topic. Returns the addresses of pages, not their text.

    Args:
        query: A few keywords.
        top_k: How many addresses to return.
    """
    words = set(query.lower().split())
    return sorted(PAGES, key=lambda url: -len(words & set(PAGES[url].lower().split())))[:top_k]


def read_page(url: str) -> str:
    """Fetch the full text of one web page. Use it whenever you have an address to read or quote.

    Args:
        url: The page's address, starting with https://.
    """
    if url not in PAGES:
        raise ToolError("There is no such page. Use an address that web_search returned.")
    return PAGES[url]


def internal_kb(topic: str) -> str:
    """Look up our own company's policies and notes, which are not on the web.

    Args:
        topic: What the policy is about.
    """
    return " ".join(note for key, note in NOTES.items() if key in topic.lower()) or "Nothing was found."


def finish(answer: str) -> str:
    """Give the user the final answer, once you have read it in a source.

    Args:
        answer: One or two sentences.
    """
    return answer


def offer(run: Run) -> list[str]:
    has_read = any(call.name != "web_search" and not call.has_failed for call in run.calls)
    return (
        ["finish"] if has_read else ["read_page"] if run.calls else ["web_search", "read_page", "internal_kb"]
    )


agent = Agent(
    [web_search, read_page, internal_kb, tool(finish, ends_run=True)],
    offer=offer,
    options={"temperature": 0, "tool_choice": "required", "parallel_tool_calls": False},
)

if __name__ == "__main__":
    print(
        agent.run(" ".join(sys.argv[1:]) or "Search the web: how much power does the Lune barrage produce?")
    )
