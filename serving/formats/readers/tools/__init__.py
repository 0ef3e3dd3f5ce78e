"""Parsers of the files that annotation tools and detectors write. Each returns an `AnnotationSet`."""
