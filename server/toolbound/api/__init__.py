"""HTTP: one adapter per protocol over the one request type and event stream."""
