"""From a protocol-neutral request to a stream of events."""
