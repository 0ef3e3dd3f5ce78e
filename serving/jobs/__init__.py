"""Jobs: a directory of images, synchronized with a pool that stores its embeddings and labels."""
