"""The client's side of the tool loop. It runs the tools, and works with any OpenAI-compatible server."""

from toolbound.agent.loop import Agent, Call, Run
from toolbound.agent.tools import Tool, ToolError, mcp_tools, tool

__all__ = ["Agent", "Call", "Run", "Tool", "ToolError", "mcp_tools", "tool"]
