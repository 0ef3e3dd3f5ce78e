"""The labelling page's server side. `app` routes each request to a handler, which calls the service's API."""
