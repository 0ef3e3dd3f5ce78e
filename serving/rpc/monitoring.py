"""A log line and Prometheus metrics for each call. Neither is sent to another host."""

import json
import logging
import time

from prometheus_client import Counter, Gauge, Histogram

logger = logging.getLogger("fewpick.calls")

SERVING_GAUGE = Gauge("fewpick_serving", "1 from the end of warm-up until shutdown begins")
IN_FLIGHT_GAUGE = Gauge("fewpick_calls_in_flight", "Calls admitted and not yet finished")
_CALL_COUNTER = Counter("fewpick_calls", "Finished calls", ["method", "status"])
_DURATION_HISTOGRAM = Histogram(
    "fewpick_call_seconds", "Time per call", ["method"], buckets=(0.002, 0.01, 0.05, 0.2, 1, 5, 30, 120)
)


def record_call(method: str, status: str, seconds: float, request_bytes: int, fault: str = "") -> None:
    """Log and count a finished call. `fault` is the type and source location of an internal error.

    No parameter holds request content, so no id, label, image or token can reach the log.
    """
    _CALL_COUNTER.labels(method, status).inc()
    _DURATION_HISTOGRAM.labels(method).observe(seconds)
    fields = {
        "time": round(time.time(), 3),
        "method": method,
        "status": status,
        "seconds": round(seconds, 4),
        "request_bytes": request_bytes,
    }
    logger.info(json.dumps(fields | {"fault": fault} if fault else fields))
