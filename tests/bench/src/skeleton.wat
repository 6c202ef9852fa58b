;; The minimum that any filter in our place must do: read the request and response headers, and add
;; some to the request. It decides nothing.
(module
  (import "env" "proxy_get_header_map_pairs" (func $read (param i32 i32 i32) (result i32)))
  (import "env" "proxy_add_header_map_value" (func $add (param i32 i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 8)
  (data (i32.const 64) "x-skeleton")
  (func (export "proxy_abi_version_0_2_1"))
  (func (export "malloc") (param i32) (result i32) (i32.const 1024))
  (func (export "proxy_on_context_create") (param i32 i32))
  (func (export "proxy_on_delete") (param i32))
  (func $add_one (drop (call $add (i32.const 0) (i32.const 64) (i32.const 10) (i32.const 64) (i32.const 10))))
  (func (export "proxy_on_request_headers") (param i32 i32 i32) (result i32)
    (drop (call $read (i32.const 0) (i32.const 8) (i32.const 16)))
    ;; As many as a user and three groups take.
    (call $add_one) (call $add_one) (call $add_one) (call $add_one)
    (i32.const 0))
  (func (export "proxy_on_response_headers") (param i32 i32 i32) (result i32)
    (drop (call $read (i32.const 2) (i32.const 8) (i32.const 16)))
    (i32.const 0)))
