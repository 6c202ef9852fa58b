# Compresses a response between the two Envoys. See filter/half-close/src/compression.
name: compression
disabled: $disabled
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
  filter_name: $role
  dynamic_module_config: {module: {local: {filename: $module}}, do_not_close: true}
