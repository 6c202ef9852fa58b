//! Keeps a Spoke's join Secret: there while a join is wanted, and gone after.

use std::time::SystemTime;

use anyhow::Context;
use spokegate_api::{address::Address, secret::text};
use spokegate_pki::issue::{LeafSpec, PrivateKey};
use spokegate_storage::{
    fleet_ca::FleetCa,
    hub_secret::join_secret,
    join_bundle::{self, BUNDLE_KEY, JoinBundle},
};
use spokegate_types::names::Role;

use crate::{context::Desk, fleet::index::Member};

/// `delivered` says that the agent holds the certificate of the enrolment in force.
pub async fn keep(
    desk: &Desk,
    member: &Member,
    ca: &FleetCa,
    addresses: &[Address],
    delivered: bool,
) -> anyhow::Result<()> {
    let (record, pending_join) = (member.join_secret.as_deref(), member.pending_join());
    if !member.wants_join_bundle() {
        return match record {
            Some(record) if delivered || pending_join.is_none() => desk.delete(record).await,
            _ => Ok(()),
        };
    }
    // An expired bundle is kept: nobody waits for a new one until they ask.
    let bundle = match pending_join.filter(|pending_join| ca.issuer_of(&pending_join.certificate).is_some()) {
        _ if addresses.is_empty() && member.is_tunnelled() => return Ok(()),
        Some(pending_join) if pending_join.addresses == addresses => return Ok(()),
        Some(_) => {
            // The same certificate, since a copy of the bundle may be on its way to the cluster.
            let secret = desk.call(desk.secrets.get(&join_bundle::secret_name(&member.name))).await?;
            let bundle = JoinBundle::decode(&text(&secret, BUNDLE_KEY).context("the join Secret has changed")?)?;
            JoinBundle { addresses: addresses.to_vec(), ..bundle }
        }
        None => {
            let role = Role::Join(member.name.clone(), rand::random::<[u8; 16]>().into());
            let (key, leaf) =
                (PrivateKey::generate()?, LeafSpec::fleet(role, desk.settings.certificates.join_lifetime));
            let certificate = ca.signer.issue(&leaf, &key.public(), SystemTime::now())?;
            desk.metrics.issued("join");
            JoinBundle { addresses: addresses.to_vec(), trust: ca.trust(), certificate, key }
        }
    };
    desk.write(join_secret(record, &member.name, &member.spoke, &bundle)).await
}
