# Gives upgraded streams half-close. See filter/half-close.
name: envoy.filters.network.dynamic_modules
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.network.dynamic_modules.v3.DynamicModuleNetworkFilter
  filter_name: $role
  # It has a thread, so it must stay loaded.
  dynamic_module_config: {module: {local: {filename: $module}}, do_not_close: true}
