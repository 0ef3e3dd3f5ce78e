"""Image files: discovery, decoding, intensity ranges and regions."""
