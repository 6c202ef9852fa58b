# The inner listener, through which the fleet API calls clusters. Only the pod's containers can reach its socket.
name: inner
address: {pipe: {path: $socket, mode: 384}} # 0600
# Each fleet request has a connection of its own.
connection_balance_config: {exact_balance: {}}
per_connection_buffer_limit_bytes: 262144
filter_chains:
  # The filter honours a ticket on the chain of this name alone.
  - name: $chain
    filters:
      - {name: envoy.filters.network.http_connection_manager, typed_config: $http}
