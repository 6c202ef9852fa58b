//! A kubeconfig's `tokenFile`, read as kubectl reads it.

use kube::Config;

/// `kube` sends the file's bytes as they are, and a last newline makes no header. A clean file stays
/// a file, which `kube` reads again as it rotates.
pub fn trimmed(mut config: Config) -> Config {
    let user = &mut config.auth_info;
    if let (None, Some(Ok(text))) = (&user.token, user.token_file.as_ref().map(std::fs::read_to_string)) {
        user.token = Some(trim(&text)).filter(|token| *token != text).map(Into::into);
    }
    config
}

pub fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}
