"""Integrations with other tools, which reach a job through the client."""
