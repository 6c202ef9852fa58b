//! Watches both kinds of profile, and joins their plans.

use std::collections::BTreeMap;

use kube::Api;
use spokegate_api::spoke::Spoke;
use spokegate_k8s::{Reflector, WatchSpec};
use spokegate_supervisor::{Readiness, any_change, latest};

use super::{
    ocm_profiles, own_profiles,
    profile::{CRD, MANAGER_LABEL, Profile, RESOURCE},
};
use crate::{
    context::Context,
    object::Object,
    publish::{self, Gateway, Plan, Problem, Publisher},
    publish_settings::ClusterProfiles,
};

#[derive(Clone)]
struct Profiles {
    /// By namespace.
    own: BTreeMap<String, Reflector<Profile>>,
    ocm: Option<Reflector<Profile>>,
}

pub fn start(ctx: &Context, settings: &ClusterProfiles) -> Vec<Readiness> {
    let reflect = |spec: WatchSpec<Object>| spec.optional().reflect_with(|it| Some(Profile::read(it)));
    let in_namespace = |namespace: &String| {
        let api = Api::namespaced_with(ctx.pod.client.clone(), namespace, &*RESOURCE);
        (namespace.clone(), reflect(WatchSpec::all(api)))
    };
    let of_ocm = || {
        let selector = format!("{MANAGER_LABEL}={}", ocm_profiles::MANAGER);
        reflect(WatchSpec::labelled(Api::all_with(ctx.pod.client.clone(), &*RESOURCE), &selector))
    };
    let own = settings.namespaces.iter().map(in_namespace).collect();
    let profiles = Profiles { own, ocm: ctx.settings.ocm.enabled.then(of_ocm) };
    let mut checks: Vec<_> = profiles.own.values().chain(&profiles.ocm).map(|it| ctx.listed(CRD, it)).collect();
    checks.push(publish::start(ctx, profiles, &settings.gateway_url));
    checks
}

impl Publisher for Profiles {
    const NAME: &str = "spokegate-cluster-profiles";
    const CONDITION: &str = "ClusterProfilePublished";

    fn plan(&mut self, spokes: &BTreeMap<&str, &Spoke>, gateway: Result<&Gateway, &Problem>) -> Plan {
        let mut plan = Plan::default();
        for (namespace, profiles) in &mut self.own {
            own_profiles::plan(&mut plan, namespace, &latest(profiles), spokes, gateway);
        }
        if let Some(profiles) = &mut self.ocm {
            ocm_profiles::plan(&mut plan, &latest(profiles), spokes, gateway);
        }
        plan
    }

    async fn changed(&mut self) {
        any_change(self.own.values_mut().chain(&mut self.ocm)).await;
    }
}
