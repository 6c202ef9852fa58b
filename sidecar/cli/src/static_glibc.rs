//! What a statically linked glibc needs at start.

use std::ffi::{c_char, c_int};

/// Looks up hosts and the home directory with the NSS services that are built into glibc. For any other that
/// `nsswitch.conf` names, it would load the system's module, which is made for another glibc and may crash.
#[expect(unsafe_code, reason = "no crate wraps this function")]
pub fn use_builtin_nss_only() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings are static and end in NUL.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
