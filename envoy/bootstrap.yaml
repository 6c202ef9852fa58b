# The bootstrap of both roles. A scalar `$name` is replaced by a typed value; if that is null, the field or list item is
# omitted. Listeners are static, because an update would drain long-running streams. All else is file-based xDS, which
# the sidecar replaces by atomic rename.
node: {id: spokegate, cluster: spokegate}
admin:
  address: {pipe: {path: $admin_socket, mode: 384}} # 0600
  ignore_global_conn_limit: true
static_resources:
  listeners: $listeners
  clusters: $clusters
dynamic_resources:
  cds_config: $cluster_source
bootstrap_extensions:
  - name: envoy.bootstrap.internal_listener
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener
      buffer_size_kb: 256
cluster_manager:
  enable_deferred_cluster_creation: true
# An agent has up to six clusters for each exposed port, and most never carry a request.
deferred_stat_options: {enable_deferred_creation_stats: true}
layered_runtime:
  layers:
    - name: static
      static_layer: $runtime
overload_manager: $overload
# Returns to the OS the memory freed after compiling the filter or after a burst, once it has been unused for five
# minutes. By default Envoy keeps it. The overload action shrink_heap is no faster.
memory_allocator_manager: {bytes_to_release: 16777216, memory_release_interval: 2s}
stats_config:
  stats_tags:
    - {tag_name: method, regex: '^wasmcustom\.authentications\.(method\.(\w+)\.)'}
    - {tag_name: cache, regex: '^wasmcustom\.authentications\..*\.(cache\.(\w+)\.)'}
# The default of 200 ms wakes every thread of an idle pod ten times a second. The watchdog kills a hung Envoy: a
# liveness probe would run its preStop hook, and that drain cannot be undone.
watchdogs:
  main_thread_watchdog: &watchdog {miss_timeout: 10s, megamiss_timeout: 30s, kill_timeout: 60s}
  worker_watchdog: *watchdog
