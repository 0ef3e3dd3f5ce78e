"""The engine, which computes picks and predictions from embeddings and annotations."""
