//! Rewords the gateway's error messages for `doctor`'s reader.

/// What Envoy's response code details may contain, and its meaning. The first match applies.
const DETAILS: [(&str, &str); 8] = [
    ("CERTIFICATE_VERIFY_FAILED", "its certificate is not trusted"),
    ("TLS_error", "the TLS handshake failed"),
    ("timeout", "it does not answer"),
    ("Connection_refused", "the connection is refused"),
    ("connection_failure", "the connection failed"),
    ("no_healthy_upstream", "it has no address"),
    ("protocol_error", "its response is not valid HTTP"),
    ("reset", "the connection was lost"),
];

/// Without Envoy's response code details, which the gateway puts in parentheses, and without the advice to run `doctor`.
pub(super) fn plain(message: &str) -> String {
    let sentences = message.split(". ").filter(|sentence| !sentence.contains("`spokegate doctor"));
    let mut text = String::new();
    for word in sentences.collect::<Vec<_>>().join(". ").split(' ') {
        let group = word.strip_prefix('(').and_then(|rest| rest.rsplit_once(')'));
        match group.filter(|(details, _)| details.is_empty() || details.contains(['_', '.'])) {
            Some((details, punctuation)) => {
                let meaning = DETAILS.iter().find(|(part, _)| details.contains(part));
                text.extend(meaning.map(|(_, meaning)| format!(" ({meaning})")));
                text.push_str(punctuation);
            }
            None => text.extend([" ", word]),
        }
    }
    text.trim_start().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envoys_details_are_translated_or_dropped() {
        let refused = "upstream_reset_before_response_started{remote_connection_failure|delayed_connect_error:_Connection_refused}";
        for (message, expected) in [
            (
                &*format!("it is unreachable ({refused}). Check it"),
                "it is unreachable (the connection is refused). Check it",
            ),
            ("it has failed (wasm_fail_stream); try again", "it has failed; try again"),
            ("it is not valid (http1.codec_error); check", "it is not valid; check"),
            ("\"a\" is offline: no tunnel. Run `spokegate doctor a`", "\"a\" is offline: no tunnel"),
            ("no credential (it is ignored: a_b). Send one", "no credential (it is ignored: a_b). Send one"),
        ] {
            assert_eq!(plain(message), expected);
        }
    }
}
