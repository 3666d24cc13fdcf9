"""OpenTelemetry spans for runs, model requests and tool calls, by the GenAI conventions.

They go to the global tracer provider. This package uses OpenTelemetry only if the program has already imported it,
which setting a provider requires. `exporting` imports it for the command line.
"""
