"""Prometheus metrics. No label holds anything that a client wrote."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from toolbound.chat.events import Done
from toolbound.engine.scheduler import Engine

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Metrics:
    def __init__(self, replies: Callable[[], int], engine: Engine) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"toolbound_{name}", meaning, labels, registry=registry)

        readings: dict[tuple[str, str], Callable[[], float]] = {
            ("replies", "Replies being written or waiting."): replies,
            ("queue", "Replies waiting for a slot."): lambda: engine.waiting,
            ("passes", "Model passes so far."): lambda: engine.passes,
            ("model_seconds", "Time spent in those passes."): lambda: engine.seconds,
        }
        for (name, meaning), reading in readings.items():
            Gauge(f"toolbound_{name}", meaning, registry=registry).set_function(reading)
        self.first_token = Histogram(
            "toolbound_first_token_seconds",
            "From a request to its first token.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.requests = counter("requests", "Requests answered.", "route", "status")
        self._prompt = counter("prompt_tokens", "Prompt tokens.", "source")
        self._output = counter("output_tokens", "Output tokens, by how they were chosen.", "source")
        self._rollbacks = counter("rollbacks", "Steps back.")
        self._endings = counter("endings", "Replies, by why they ended.", "ending")
        self._calls = counter("calls", "Tool calls that were begun, by outcome.", "outcome")

    def record(self, done: Done, seconds_before: float) -> None:
        work = done.work
        self._prompt.labels("cached").inc(done.cached_tokens)
        self._prompt.labels("evaluated").inc(done.prompt_tokens - done.cached_tokens)
        self._prompt.labels("added").inc(work.added_prompt_tokens)
        self._endings.labels(done.ending.name.lower()).inc()
        self._rollbacks.inc(work.rollbacks)
        self.first_token.observe(seconds_before + work.first_token_seconds)
        for counter, counts in ((self._output, work.tokens), (self._calls, work.calls)):
            for label, count in counts.items():
                counter.labels(label).inc(count)
