"""Array-only selection algorithms: landmarks, near-duplicate detection and candidate sampling."""
