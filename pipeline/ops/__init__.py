"""Status, health, Prometheus metrics, the dashboard, and the operations behind `pctr model`."""
