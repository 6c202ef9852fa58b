//! What a path leads to, as far as recording is concerned. It is judged decoded and in full.

use percent_encoding::percent_decode_str;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Exec,
    Attach,
    PortForward,
    /// `nodes/proxy` or `pods/proxy`.
    Proxy,
    /// One of the above or a kubelet's endpoint for commands, behind a Service or behind `..`.
    Indirect,
    /// An exposed Service.
    Service,
    Other,
}

pub(super) struct Pod {
    pub namespace: String,
    pub name: String,
}

impl Target {
    /// `path` names no cluster. The pod is given for an exec or an attach.
    pub(super) fn of(path: &str, is_service: bool) -> (Self, Option<Pod>) {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
        let pod = |namespace: &str, name: &str| Some(Pod { namespace: namespace.into(), name: name.into() });
        let target = match segments[..] {
            _ if segments.contains(&"..") && segments.iter().any(|it| is_stream(it) || is_kubelet_command(it)) => {
                Self::Indirect
            }
            ["api", _, "namespaces", namespace, "pods", name, "exec", ..] => return (Self::Exec, pod(namespace, name)),
            ["api", _, "namespaces", namespace, "pods", name, "attach", ..] => {
                return (Self::Attach, pod(namespace, name));
            }
            ["api", _, "namespaces", _, "pods", _, "portforward", ..] => Self::PortForward,
            ["api", _, "namespaces", _, "pods", _, "proxy", ..]
            | ["api", _, "nodes", _, "proxy", ..]
            | ["api", _, "proxy", ..] => Self::Proxy,
            _ if is_command_behind_proxy(&segments) => Self::Indirect,
            _ if is_service => Self::Service,
            _ => Self::Other,
        };
        (target, None)
    }
}

fn is_stream(subresource: &str) -> bool {
    matches!(subresource, "exec" | "attach" | "portforward" | "proxy")
}

/// Each is followed by a namespace and a pod, and `cri` by a verb and a token.
fn is_kubelet_command(segment: &str) -> bool {
    matches!(segment, "run" | "exec" | "attach" | "portForward" | "cri")
}

/// A Service, or the proxy of an aggregated API, may lead to a kubelet or to an API server.
fn is_command_behind_proxy(segments: &[&str]) -> bool {
    let is_proxy = |segment: &str| matches!(segment, "proxy" | "proxy-service");
    let to_kubelet =
        |it: &[&str]| matches!(it, [proxy, command, _, _] if is_proxy(proxy) && is_kubelet_command(command));
    let to_api_server = |it: &[&str]| matches!(it, ["pods" | "nodes", _, subresource] if is_stream(subresource));
    let behind = segments.iter().position(|it| is_proxy(it)).and_then(|at| segments.get(at..)).unwrap_or_default();
    behind.windows(4).any(to_kubelet) || behind.windows(3).any(to_api_server)
}
