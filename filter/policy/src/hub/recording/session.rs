//! Describes an exec or an attach to the recorder, from the query as the API server reads it.

use spokegate_types::recording::{Channel, Session};

use super::target::{Pod, Target};
use crate::{
    audit::{self, AuditRecord},
    query,
    request::{Request, split_query},
    request_info::{Command, truncate},
    url::ClusterUrl,
};

/// Escaped as JSON and then as base64, it still fits into a header.
const MAX_COMMAND_BYTES: usize = 16 * 1024;

pub(super) fn describe(request: &Request, url: &ClusterUrl, target: Target, pod: Pod, record: &AuditRecord) -> Session {
    let query = split_query(&url.rest).1;
    let (is_exec, has) = (target == Target::Exec, |flag| query::is_set(query, flag));
    let command = Command::parse_within(if is_exec { query } else { "" }, MAX_COMMAND_BYTES);
    let may_copy = !has("tty") && !command.is_truncated;
    Session {
        record_id: audit::record_id(&request.headers).into(),
        cluster: url.cluster.as_str().into(),
        user: record.caller.as_ref().map(|caller| truncate(&caller.subject().username).into()),
        impersonated: record.impersonated.as_ref().map(|user| truncate(&user.username).into()),
        namespace: truncate(&pod.namespace).into(),
        pod: truncate(&pod.name).into(),
        container: query::first(query, "container").as_deref().map(truncate).map(Into::into),
        subresource: if is_exec { "exec" } else { "attach" }.into(),
        tty: has("tty"),
        notice: match has("tty") {
            true => has("stdout").then_some(Channel::Stdout),
            false => has("stderr").then_some(Channel::Stderr),
        },
        archive: archive_channel(&command.arguments, has("stdin")).filter(|_| may_copy),
        command: command.arguments,
        is_command_truncated: command.is_truncated,
        ..Session::default()
    }
}

/// Only for the exact commands of `kubectl cp`: with other options, `tar` runs any program.
fn archive_channel(command: &[String], has_stdin: bool) -> Option<Channel> {
    let words: Vec<&str> = command.iter().map(String::as_str).collect();
    let ["tar", "--no-same-permissions", "--no-same-owner", arguments @ ..] = &words[..] else {
        return match (&words[..], has_stdin) {
            (["tar", arguments @ ..], true) => is_extraction(arguments).then_some(Channel::Stdin),
            (["tar", "cf", "-", file], false) => (!file.starts_with('-')).then_some(Channel::Stdout),
            (["sh", "-c", script], false) => is_resumed_download(script).then_some(Channel::Stdout),
            _ => None,
        };
    };
    (has_stdin && is_extraction(arguments)).then_some(Channel::Stdin)
}

fn is_extraction(arguments: &[&str]) -> bool {
    matches!(arguments, ["-xmf", "-"] | ["-xmf", "-", "-C", _])
}

/// What `kubectl cp --retries` runs. It does not quote the file's name.
fn is_resumed_download(script: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+@,:".contains(&byte);
    script.strip_prefix("tar cf - ").and_then(|rest| rest.split_once(" | tail -c+")).is_some_and(|(file, offset)| {
        !file.starts_with('-') && file.bytes().all(is_plain) && offset.bytes().all(|byte| byte.is_ascii_digit())
    })
}
