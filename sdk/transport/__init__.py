"""The gRPC method table, protobuf codec and credential handling that client and server share."""
