"""What the service counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "trunkhub_requests", "Answered requests", ["path", "status"], registry=registry
        )
        self.seconds = Histogram(
            "trunkhub_request_seconds", "Time to answer", ["path"], registry=registry
        )
        self.uploading = Gauge(
            "trunkhub_requests_uploading", "Requests whose body is arriving", registry=registry
        )
        self.in_progress = Gauge(
            "trunkhub_requests_in_progress", "Requests in the queue", registry=registry
        )
        self.batch_size = Histogram(
            "trunkhub_batch_size",
            "Images in a batch",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
