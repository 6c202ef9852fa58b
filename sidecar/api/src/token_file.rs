//! A kubeconfig's `tokenFile`, read as kubectl reads it.

use encoding_rs::UTF_8;
use kube::Config;

/// `kube` sends the file's bytes as they are, and a trailing newline makes the header invalid. A file that needs no
/// trimming is left to `kube`, which reloads it as it rotates.
pub fn trimmed(mut config: Config) -> Config {
    let user = &mut config.auth_info;
    if let (None, Some(Ok(bytes))) = (&user.token, user.token_file.as_ref().map(std::fs::read)) {
        user.token = Some(parse(&bytes)).filter(|token| token.as_bytes() != bytes).map(Into::into);
    }
    config
}

pub fn parse(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.trim().into()
}
