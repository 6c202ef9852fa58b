//! Restores an enrolment Secret and its Spoke from a backup, without undoing a later change.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use spokegate_api::{
    format::FormatError,
    spoke::{ENROLMENT_ANNOTATION, JOINED_ANNOTATION, REJOIN_ANNOTATION, Spoke},
};
use spokegate_pki::issue::PublicKey;
use spokegate_types::names::ClusterName;

use crate::{
    enrolment::Enrolment,
    hub_secret::{HubSecret, HubSecretContent, enrolment_name, enrolment_secret},
};

/// A placeholder `secret_uid` that matches no real UID. The hub then finds the Spoke by annotation.
const RESTORED: &str = "restored";
/// On a restored Secret, the id of an enrolment that replaced an older one. An interrupted restore reads it back.
const REPLACED_OLDER_ANNOTATION: &str = "spokegate.io/replaced-older";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestoreError {
    #[error("it is not an enrolment Secret")]
    NotAnEnrolment,
    #[error("cannot use the saved enrolment: {0}")]
    Saved(FormatError),
    #[error("cannot compare it with the hub's enrolment: {0}")]
    Live(FormatError),
}

#[derive(Debug)]
pub struct RestorePlan {
    /// To be written before the Spoke. It has a resourceVersion if it replaces the live one.
    pub secret: Option<Secret>,
    /// The hub has a later enrolment, or has voided this one, and that state is kept.
    pub keeps_newer: bool,
    /// The saved enrolment replaces an older one of the hub's Spoke, so that Spoke is older than the backup too.
    pub replaces_older: bool,
    /// A restore has written the Secret, and no Spoke has adopted it yet.
    pub is_pending: bool,
    enrolment: Enrolment,
    live_spoke: Option<Spoke>,
}

/// The cluster, if this is an enrolment Secret.
pub fn enrolled_cluster(secret: &Secret) -> Option<ClusterName> {
    let parsed =
        HubSecret::read(secret.clone()).filter(|parsed| matches!(parsed.content, HubSecretContent::Enrolment(_)))?;
    parsed.cluster()?.parse().ok().filter(|cluster| enrolment_name(cluster) == secret.name_any())
}

/// `live` and `live_spoke` are what the API server holds now.
pub fn plan(saved: &Secret, live: Option<&Secret>, live_spoke: Option<&Spoke>) -> Result<RestorePlan, RestoreError> {
    let cluster = enrolled_cluster(saved).ok_or(RestoreError::NotAnEnrolment)?;
    let Some(HubSecretContent::Enrolment(saved)) = HubSecret::read(saved.clone()).map(|parsed| parsed.content) else {
        return Err(RestoreError::NotAnEnrolment);
    };
    let (saved, parsed) = (saved.map_err(RestoreError::Saved)?, live.cloned().and_then(HubSecret::read));
    if let Some(HubSecretContent::Enrolment(Err(error @ FormatError::Version(_)))) =
        parsed.as_ref().map(|it| &it.content)
    {
        return Err(RestoreError::Live(error.clone()));
    }
    let kept = parsed.as_ref().and_then(HubSecret::enrolment).filter(|live| !supersedes(&saved, live));
    let keeps_newer = kept.is_some_and(|live| live.id != saved.id || supersedes(live, &saved));
    let enrolment = kept.cloned().unwrap_or(saved);

    // The hub deletes an enrolment whose Spoke is gone, unless it is marked as restored.
    let spoke_uid = live_spoke.and_then(|spoke| spoke.metadata.uid.as_deref());
    let is_in_place = kept.is_some() && parsed.as_ref().is_some_and(|parsed| !parsed.is_orphaned(spoke_uid));
    let is_pending = kept.is_some_and(|live| live.secret_uid.as_deref() == Some(RESTORED));
    let id = enrolment.id.to_string();
    let replaces_older = match is_pending {
        true => live.is_some_and(|live| live.annotations().get(REPLACED_OLDER_ANNOTATION) == Some(&id)),
        false => (parsed.as_ref().filter(|parsed| !parsed.is_orphaned(spoke_uid)))
            .and_then(HubSecret::enrolment)
            .is_some_and(|live| live.id != enrolment.id),
    };
    let enrolment = Enrolment { secret_uid: Some(RESTORED.into()), ..enrolment };
    let secret = (!is_in_place).then(|| {
        let mut secret = enrolment_secret(parsed.as_ref(), &cluster, &enrolment);
        match replaces_older {
            true => secret.annotations_mut().insert(REPLACED_OLDER_ANNOTATION.into(), id),
            false => secret.annotations_mut().remove(REPLACED_OLDER_ANNOTATION),
        };
        secret.metadata.resource_version = live.and_then(Secret::resource_version);
        secret
    });
    Ok(RestorePlan { secret, keeps_newer, replaces_older, is_pending, enrolment, live_spoke: live_spoke.cloned() })
}

/// The first release stored no time, which sorts before any.
fn supersedes(one: &Enrolment, other: &Enrolment) -> bool {
    if one.id == other.id {
        one.voided_at.is_some() && other.voided_at.is_none()
    } else {
        one.enrolled_at > other.enrolled_at
    }
}

impl RestorePlan {
    /// Whether the enrolment belongs to `spoke` as it is.
    pub fn is_bound(&self, spoke: &Spoke) -> bool {
        self.enrolment.belongs_to(spoke, None)
    }

    /// Makes `spoke` the one that the enrolment belongs to.
    pub fn bind(&self, spoke: &mut Spoke) {
        spoke.annotations_mut().insert(ENROLMENT_ANNOTATION.into(), self.enrolment.id.to_string());
        spoke.annotations_mut().entry(JOINED_ANNOTATION.into()).or_insert_with(|| "true".into());
        if !self.keeps_newer {
            return;
        }
        // A saved key would void the newer enrolment, and a saved rejoin annotation would trigger another join.
        let request = match &self.live_spoke {
            Some(live) => {
                spoke.spec.agent_public_key.clone_from(&live.spec.agent_public_key);
                spoke.spec.agent_issuer.clone_from(&live.spec.agent_issuer);
                live.annotations().get(REJOIN_ANNOTATION)
            }
            None => {
                let spec_key = spoke.spec.agent_public_key.as_deref().and_then(|pem| PublicKey::from_pem(pem).ok());
                if spec_key.is_some_and(|spec_key| spec_key != self.enrolment.key) {
                    spoke.spec.agent_public_key = Some(self.enrolment.key.pem());
                }
                self.enrolment.rejoin_request.as_ref()
            }
        };
        match request {
            Some(request) => spoke.annotations_mut().insert(REJOIN_ANNOTATION.into(), request.clone()),
            None => spoke.annotations_mut().remove(REJOIN_ANNOTATION),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use proptest::{option, prelude::*};
    use spokegate_pki::issue::PrivateKey;

    use super::*;
    use spokegate_api::fixtures::{DAY, cluster, seeded};

    /// The enrolment of a cluster's `join`th join, and its Spoke. Join 0 is from the first release.
    fn stored(join: u8, is_void: bool, key: &PrivateKey) -> (Secret, Spoke) {
        let mut spoke = Spoke::new("edge", Default::default());
        (spoke.metadata.uid, spoke.spec.agent_public_key) = (Some("spoke".into()), Some(key.public().pem()));
        let enrolment = Enrolment {
            secret_uid: Some("secret".into()),
            enrolled_at: (join > 0).then(|| SystemTime::UNIX_EPOCH + DAY * join.into()),
            voided_at: is_void.then(SystemTime::now),
            ..Enrolment::new([join; 16].into(), key.public(), String::new(), &spoke, None)
        };
        let mut secret = enrolment_secret(None, &cluster(), &enrolment);
        secret.metadata.uid = Some("secret".into());
        (secret, spoke)
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn restore_keeps_the_latest_enrolment_binds_its_spoke_and_is_idempotent(
            saved in (0..3u8, any::<bool>()), live in option::of((0..3u8, any::<bool>())), has_spoke: bool,
        ) {
            let keys = [(); 3].map(|()| PrivateKey::generate().unwrap());
            let store = |(join, is_void): (u8, bool)| stored(join, is_void, &keys[usize::from(join)]);
            let ((saved_secret, mut spoke), (live_secret, live_spoke)) = (store(saved), live.map(store).unzip());
            let live_spoke = live_spoke.filter(|_| has_spoke);
            let first = plan(&saved_secret, live_secret.as_ref(), live_spoke.as_ref()).unwrap();
            prop_assert_eq!(first.keeps_newer, live > Some(saved));

            spoke.metadata.uid = Some(if live_spoke.is_some() { "spoke" } else { "new" }.into());
            first.bind(&mut spoke);
            let secret = first.secret.or(live_secret).unwrap();
            let parsed = HubSecret::read(secret.clone()).unwrap();
            let (restored, (join, is_void)) = (parsed.enrolment().unwrap(), live.map_or(saved, |live| live.max(saved)));
            prop_assert_eq!((&restored.id, restored.voided_at.is_some()), (&[join; 16].into(), is_void));
            prop_assert!(restored.belongs_to(&spoke, secret.metadata.uid.as_deref()));
            prop_assert_eq!(&spoke.spec.agent_public_key, &Some(restored.key.pem()));
            prop_assert!(plan(&saved_secret, Some(&secret), Some(&spoke)).unwrap().secret.is_none());
        }
    }
}
