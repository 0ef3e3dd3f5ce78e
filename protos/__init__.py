"""The service definition and its generated stubs."""
