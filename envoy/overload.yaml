# Sheds load before the container is OOM-killed. The streams that buffer the most are reset first, which are those of
# stalled readers.
refresh_interval: 0.25s
# Streams fall into eight buckets from this size up; the smaller ones are reset only as pressure rises.
buffer_factory_config: {minimum_account_to_track_power_of_two: 16}
resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: 50000
  - name: &heap envoy.resource_monitors.fixed_heap
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
      max_heap_size_bytes: $max_heap_bytes
actions:
  - name: envoy.overload_actions.shrink_heap
    triggers: [{name: *heap, threshold: {value: 0.6}}]
  - name: envoy.overload_actions.reset_high_memory_stream
    # Envoy resets a batch only when the pressure changes, so it must not saturate early.
    triggers: [{name: *heap, scaled: {scaling_threshold: 0.7, saturation_threshold: 1.0}}]
  - name: envoy.overload_actions.stop_accepting_requests
    triggers: [{name: *heap, threshold: {value: 0.95}}]
  # Anyone may open a connection and send nothing, and no reset frees what that holds.
  - name: envoy.overload_actions.reduce_timeouts
    triggers: [{name: *heap, scaled: {scaling_threshold: 0.7, saturation_threshold: 0.85}}]
    typed_config:
      "@type": type.googleapis.com/envoy.config.overload.v3.ScaleTimersOverloadActionConfig
      timer_scale_factors: [{timer: HTTP_DOWNSTREAM_CONNECTION_IDLE, min_timeout: 2s}]
  - name: envoy.overload_actions.stop_accepting_connections
    triggers: [{name: *heap, threshold: {value: 0.98}}]
