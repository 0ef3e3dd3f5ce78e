"""The browser interfaces: the labelling page and the HTML report."""
