"""Writers of results, labels and class directories."""
