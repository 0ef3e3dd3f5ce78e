"""The gRPC server: admission control, dispatch to the service, and monitoring."""
