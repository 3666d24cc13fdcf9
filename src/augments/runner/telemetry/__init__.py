"""OpenTelemetry spans for runs, model requests and tool calls, by the GenAI conventions.

They go to the global tracer provider. Whoever set one has imported OpenTelemetry, so without one it is never imported.
"""
