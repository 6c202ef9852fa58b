//! Reconciles a Spoke's join Secret: it exists while a join is pending, and is deleted afterwards.

use std::time::SystemTime;

use anyhow::Context as _;
use spokegate_api::{Address, secret::text};
use spokegate_pki::issue::{LeafSpec, PrivateKey};
use spokegate_storage::{
    fleet_ca::FleetCa,
    hub_secret::join_secret,
    join_bundle::{self, BUNDLE_KEY, JoinBundle},
};
use spokegate_types::names::Role;

use crate::{context::Context, fleet::entry::SpokeEntry};

/// `delivered` means that the agent holds the certificate of the active enrolment.
pub async fn reconcile(
    ctx: &Context,
    entry: &SpokeEntry,
    ca: &FleetCa,
    addresses: &[Address],
    delivered: bool,
) -> anyhow::Result<()> {
    let (existing, pending_join) = (entry.join_secret.as_deref(), entry.pending_join());
    if !entry.wants_join_bundle() {
        return match existing {
            Some(existing) if delivered || pending_join.is_none() => ctx.delete_secret(existing).await,
            _ => Ok(()),
        };
    }
    // An expired bundle is kept: a new one is issued only on request.
    let bundle = match pending_join.filter(|pending_join| ca.issuer_of(&pending_join.certificate).is_some()) {
        _ if addresses.is_empty() && entry.is_tunnelled() => return Ok(()),
        Some(pending_join) if pending_join.addresses == addresses => return Ok(()),
        Some(_) => {
            // Keep the certificate, since a copy of the bundle may already have been distributed.
            let secret = ctx.limited(ctx.secrets.get(&join_bundle::secret_name(&entry.name))).await?;
            let bundle = JoinBundle::decode(&text(&secret, BUNDLE_KEY).context("the join Secret has changed")?)?;
            JoinBundle { addresses: addresses.to_vec(), ..bundle }
        }
        None => {
            let role = Role::Join(entry.name.clone(), rand::random::<[u8; 16]>().into());
            let (key, leaf) = (PrivateKey::generate()?, LeafSpec::fleet(role, ctx.settings.certificates.join_lifetime));
            let certificate = ca.signer.issue(&leaf, &key.public(), SystemTime::now())?;
            ctx.metrics.record_issued("join");
            JoinBundle { addresses: addresses.to_vec(), trust: ca.trust(), certificate, key }
        }
    };
    ctx.write_secret(join_secret(existing, &entry.name, &entry.spoke, &bundle)).await
}
