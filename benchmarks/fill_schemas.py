"""Forces a running server to fill real-world schemas, and judges each call with stock jsonschema."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import httpx
import jsonschema
import typer

Json = Any


def describes_object(schema: Json) -> bool:
    return "object" in schema["type"] if "type" in schema else "properties" in schema


def outcome(client: httpx.Client, schema: Json, seed: int) -> tuple[str, str]:
    body = {
        "messages": [{"role": "user", "content": "Call fill with a small example."}],
        "tools": [{"type": "function", "function": {"name": "fill", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "fill"}},
        "temperature": 1,
        "top_p": 1,
        "seed": seed,
        "max_tokens": 300,
    }
    reply = client.post("chat/completions", json=body).json()
    if error := reply.get("error"):
        kinds = {
            "context_length_exceeded": "too long for the context",
            "schema_enforcement_failed": "out of retries",
        }
        return kinds.get(error["code"], "refused"), error["message"]
    if not (calls := reply["choices"][0]["message"].get("tool_calls")):
        return "cut at the limit", ""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    arguments = json.loads(calls[0]["function"]["arguments"])
    faults = [
        fault.message for fault in draft(schema, format_checker=draft.FORMAT_CHECKER).iter_errors(arguments)
    ]
    return ("invalid", faults[0]) if faults else ("valid", "")


def main(
    schemas: Annotated[Path, typer.Argument(help="One JSON object a line, with `id` and `schema`.")],
    url: str = "http://127.0.0.1:8000/v1",
    clients: int = 1,
) -> None:
    cases = [json.loads(line) for line in schemas.read_bytes().splitlines() if line.strip()]
    cases = [case for case in cases if describes_object(case["schema"])]
    counts: Counter[str] = Counter()
    with (
        httpx.Client(base_url=url, timeout=3600, trust_env=False) as client,
        ThreadPoolExecutor(clients) as pool,
    ):
        outcomes = pool.map(lambda seed: outcome(client, cases[seed]["schema"], seed), range(len(cases)))
        for case, (kind, detail) in zip(cases, outcomes, strict=True):
            counts[kind] += 1
            print(f"{case['id']}: {kind} {detail:.200}", flush=True)
    print(f"{len(cases)} object schemas: {dict(counts)}")


if __name__ == "__main__":
    typer.run(main)
