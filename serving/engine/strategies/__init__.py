"""Selection strategies, which supply the candidates and scores of a batch."""
