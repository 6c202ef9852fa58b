//! The fleet query's parsers.

use spokegate_fleet_api::query::fuzz;

use crate::{Target, bytes};

pub const REQUEST: Target = Target {
    name: "fleet-request",
    seeds: || {
        bytes(&[
            "/api/v1/namespaces/shop@one/pods?limit=5&fieldSelector=metadata.name%3Dx%40one,a!=%5C,&timeout=1m0s\n\
             application/json;as=Table;v=v1;g=meta.k8s.io;q=0.5,*/*",
            "/apis/apps/v1/watch/deployments/x%40one?labelSelector=a&sendInitialEvents=true\napplication/cbor",
        ])
    },
    run: fuzz::request,
};

/// Reviews, merged resourceVersions and continue tokens.
pub const TOKENS: Target = Target {
    name: "fleet-tokens",
    seeds: || {
        bytes(&[
            "k8s\0\x0a\x00\x12\x12\x0a\x00\x12\x0e\x0a\x0c\x12\x04list\x2a\x04pods",
            r#"{"spec":{"namespace":"n","nonResourceAttributes":{"path":"/api","verb":"get"}}}"#,
            "fleet1-CghnCQ4LeOfE_BIDAQUCGgF2",
        ])
    },
    run: fuzz::tokens,
};

pub const ANSWER: Target = Target {
    name: "fleet-answer",
    seeds: || {
        bytes(&[
            r#"{"kind":"PodList","items":[{"metadata":{"name":"x","namespace":"n","annotations":{"spokegate.io/cluster":"two"}},
                "spec":{"a":["\"]\\",1e3,null]}}],"metadata":{"resourceVersion":"1","continue":"c","remainingItemCount":1}}"#,
            r#"{"kind":"Table","columnDefinitions":[{"name":"Cluster"},{"name":"Name","priority":1}],
                "rows":[{"cells":["two","x"],"conditions":[],"object":{"metadata":{"name":"x"}}}]}"#,
            r#"{"type":"BOOKMARK","object":{"kind":"Pod","metadata":{"resourceVersion":"1"}}}
               {"type":"ADDED","object":{"kind":"Pod","apiVersion":"v1","metadata":{"name":"x","resourceVersion":"2"}}}
               {"type":"ERROR","object":{"code":410,"message":"m"}}"#,
            r#"{"type":"DELETED","object":{"apiVersion":"meta.k8s.io/v1","columnDefinitions":[{"name":"Name"}],
                "rows":[{"cells":["x"],"object":{"metadata":{"name":"x","resourceVersion":"2"}}}]}}"#,
        ])
    },
    run: fuzz::answer,
};

pub const DISCOVERY: Target = Target {
    name: "fleet-discovery",
    seeds: || {
        bytes(&[
            r#"{"kind":"APIGroupDiscoveryList","items":[{"metadata":{"name":"apps"},"versions":[{"version":"v1","resources":[
                {"resource":"deployments","responseKind":{"kind":"X"},"scope":"Cluster","verbs":["get"]},
                {"resource":"xs","responseKind":{"kind":"X"},"shortNames":["deploy"],"categories":["all"]}]}]}]}"#,
            r#"{"kind":"APIResourceList","resources":[{"name":"deployments","kind":"X","namespaced":false}]}"#,
            r#"{"kind":"APIGroupList","groups":[{"name":"apps","versions":[{"version":"v1"}]}]}"#,
        ])
    },
    run: fuzz::discovery,
};
