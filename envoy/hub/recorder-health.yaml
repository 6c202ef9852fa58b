# While the recorder hangs, new sessions go straight to the inner listener, as they do while it is down.
timeout: 5s
interval: 1s
no_traffic_interval: 1s
unhealthy_threshold: 1
healthy_threshold: 1
http_health_check: {path: $path}
