"""Model bundles: manifests, backbone specifications and embedding spaces."""
