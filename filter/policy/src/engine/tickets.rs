//! The tickets of open fleet requests. An inner request may land on any worker, so they are in Envoy's shared data.
//!
//! A ticket is `<slot>.<secret>`. The slot has a lease, with the secret's digest, and the grant. The worker that holds
//! the outer request renews the lease, and clears the slot when the request ends. If its VM crashes, the lease runs out.
//!
//! The ticket of a recorded upgrade has a slot of another range, and in place of a grant the request to send on.

use std::{collections::BTreeMap, ops::Range, rc::Rc, time::Duration};

use super::shared_data::SharedData;
use crate::{
    digest::{Digest, DigestBuilder, to_hex},
    hub::fleet_api::{Grant, Redeemed},
    identity::Caller,
    status::Denial,
    validity::TicketId,
};

/// Open fleet requests of one Envoy, on all its workers.
pub(crate) const SLOTS: u32 = 4096;
/// The same for recorded sessions.
const UPGRADE_SLOTS: Range<u32> = SLOTS..SLOTS + 8192;
pub(crate) const LEASE: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// The inner requests of one ticket come in a burst, so a few parsed grants are enough.
const CACHED_GRANTS: usize = 16;

const FLEET_POOL: usize = 0;
const UPGRADE_POOL: usize = 1;

pub(super) struct Tickets {
    shared: Box<dyn SharedData>,
    issued: u64,
    /// By outer stream, with the user's name if it is a fleet request.
    open: BTreeMap<u32, (TicketId, Option<String>)>,
    per_caller: BTreeMap<String, u32>,
    pools: [Pool; 2],
    renewed_at: Duration,
    grants: BTreeMap<Digest, Rc<Redeemed>>,
}

struct Pool {
    slots: Range<u32>,
    what: &'static str,
    /// The slots that this worker has cleared. It tries them first, so that few keys are ever made.
    cleared: Vec<u32>,
    last: u32,
}

impl Pool {
    fn new(slots: Range<u32>, what: &'static str) -> Self {
        Self { last: slots.start, slots, what, cleared: Vec::new() }
    }

    fn next(&mut self) -> u32 {
        self.cleared.pop().unwrap_or_else(|| {
            self.last = if self.last + 1 < self.slots.end { self.last + 1 } else { self.slots.start };
            self.last
        })
    }
}

struct Lease {
    digest: Digest,
    /// Unix seconds.
    expiry: u64,
}

impl Lease {
    fn encode(digest: &Digest, now: Duration) -> Vec<u8> {
        [&digest[..], &now.saturating_add(LEASE).as_secs().to_le_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (digest, expiry) = bytes.split_first_chunk()?;
        Some(Self { digest: *digest, expiry: u64::from_le_bytes(expiry.try_into().ok()?) })
    }

    /// A clock that has jumped back must not prolong it.
    fn is_current(&self, now: Duration) -> bool {
        (1..=2 * LEASE.as_secs()).contains(&self.expiry.saturating_sub(now.as_secs()))
    }
}

fn lease_key(slot: u32) -> String {
    format!("lease/{slot}")
}

fn grant_key(slot: u32) -> String {
    format!("grant/{slot}")
}

fn digest_of(parts: &[&str]) -> Digest {
    let mut digest = DigestBuilder::default();
    digest.add(parts);
    digest.finish()
}

fn parse(ticket: &str, slots: Range<u32>) -> Option<TicketId> {
    let (slot, secret) = ticket.split_once('.')?;
    Some(TicketId { slot: slot.parse().ok().filter(|slot| slots.contains(slot))?, digest: digest_of(&[secret]) })
}

fn failed() -> Denial {
    Denial::new(503, "this replica of the gateway cannot make a ticket; try again")
}

impl Tickets {
    pub fn new(shared: Box<dyn SharedData>) -> Self {
        Self {
            shared,
            issued: 0,
            open: BTreeMap::new(),
            per_caller: BTreeMap::new(),
            pools: [Pool::new(0..SLOTS, "fleet requests"), Pool::new(UPGRADE_SLOTS, "recorded sessions")],
            renewed_at: Duration::ZERO,
            grants: BTreeMap::new(),
        }
    }

    /// `seed` is this worker's own random value. `limit` is for the open tickets of the grant's caller.
    pub fn issue(
        &mut self,
        stream: u32,
        grant: &Grant,
        seed: Option<&str>,
        limit: u32,
        now: Duration,
    ) -> Result<(TicketId, String), Denial> {
        let user = &grant.caller.username;
        if self.per_caller.get(user).copied().unwrap_or_default() >= limit {
            let what = "open fleet requests of one caller (fleet.requestsPerCaller)";
            return Err(Denial::new(429, format!("the limit of {limit} {what} is reached; close some")));
        }
        let (id, ticket) = self.store(FLEET_POOL, &serde_json::to_vec(grant).map_err(|_| failed())?, seed, now)?;
        *self.per_caller.entry(user.clone()).or_default() += 1;
        self.open.insert(stream, (id, Some(user.clone())));
        Ok((id, ticket))
    }

    /// The stream limiter caps each caller's upgrades to one cluster.
    pub fn issue_for_upgrade(
        &mut self,
        stream: u32,
        request: &[u8],
        seed: Option<&str>,
        now: Duration,
    ) -> Result<(TicketId, String), Denial> {
        let (id, ticket) = self.store(UPGRADE_POOL, request, seed, now)?;
        self.open.insert(stream, (id, None));
        Ok((id, ticket))
    }

    fn store(
        &mut self,
        pool: usize,
        json: &[u8],
        seed: Option<&str>,
        now: Duration,
    ) -> Result<(TicketId, String), Denial> {
        self.issued += 1;
        let secret = to_hex(&digest_of(&[seed.ok_or_else(failed)?, &self.issued.to_string()]));
        let digest = digest_of(&[&secret]);
        let slot = self.claim_slot(pool, &digest, now).ok_or_else(|| {
            let Pool { slots, what, .. } = &self.pools[pool];
            Denial::new(429, format!("the limit of {} open {what} on one replica is reached; try again", slots.len()))
        })?;
        if !self.shared.set(&grant_key(slot), &[&digest[..], json].concat(), None) {
            return Err(failed());
        }
        Ok((TicketId { slot, digest }, format!("{slot}.{secret}")))
    }

    fn claim_slot(&mut self, pool: usize, digest: &Digest, now: Duration) -> Option<u32> {
        for _ in 0..self.pools[pool].cleared.len() + self.pools[pool].slots.len() {
            let slot = self.pools[pool].next();
            let (lease, version) = self.lease(slot);
            if lease.is_none_or(|lease| !lease.is_current(now))
                && self.shared.set(&lease_key(slot), &Lease::encode(digest, now), Some(version))
            {
                return Some(slot);
            }
        }
        None
    }

    fn lease(&self, slot: u32) -> (Option<Lease>, u32) {
        let (bytes, version) = self.shared.get(&lease_key(slot));
        (Lease::decode(&bytes), version)
    }

    /// The lease's version, unless it has run out and another ticket has taken the slot.
    fn version_if_held(&self, id: &TicketId) -> Option<u32> {
        let (lease, version) = self.lease(id.slot);
        (lease?.digest == id.digest).then_some(version)
    }

    pub fn is_held_by(&self, stream: u32) -> bool {
        self.open.contains_key(&stream)
    }

    pub fn close(&mut self, stream: u32) {
        let Some((id, user)) = self.open.remove(&stream) else { return };
        if let Some(user) = user {
            match self.per_caller.get_mut(&user) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.per_caller.remove(&user)),
            }
        }
        if let Some(version) = self.version_if_held(&id) {
            self.shared.set(&grant_key(id.slot), &[], None);
            self.shared.set(&lease_key(id.slot), &[], Some(version));
            self.pools[if id.slot < SLOTS { FLEET_POOL } else { UPGRADE_POOL }].cleared.push(id.slot);
        }
    }

    pub fn renew(&mut self, now: Duration) {
        if now.abs_diff(self.renewed_at) < RENEWAL_INTERVAL {
            return;
        }
        self.renewed_at = now;
        self.grants.clear();
        for (id, _) in self.open.values() {
            if let Some(version) = self.version_if_held(id) {
                self.shared.set(&lease_key(id.slot), &Lease::encode(&id.digest, now), Some(version));
            }
        }
    }

    /// A session outlasts a late renewal. If its worker's VM crashes, Envoy closes its connection to the recorder.
    pub fn is_open(&self, id: &TicketId, now: Duration) -> bool {
        self.lease(id.slot)
            .0
            .is_some_and(|lease| lease.digest == id.digest && (id.slot >= SLOTS || lease.is_current(now)))
    }

    /// What [`Self::issue_for_upgrade`] has stored, to the first who shows the ticket.
    pub fn take_upgrade(&self, ticket: &str, now: Duration) -> Option<(TicketId, Vec<u8>)> {
        let id =
            parse(ticket, UPGRADE_SLOTS).filter(|id| self.lease(id.slot).0.is_some_and(|it| it.is_current(now)))?;
        let (stored, version) = self.shared.get(&grant_key(id.slot));
        let request = stored.strip_prefix(&id.digest)?;
        self.shared.set(&grant_key(id.slot), &[], Some(version)).then(|| (id, request.into()))
    }

    /// `None` unless the filter has made this ticket, on any worker, for a request that is still open.
    pub fn redeem(&mut self, ticket: &str, now: Duration) -> Option<Rc<Redeemed>> {
        let id = parse(ticket, 0..SLOTS)?;
        if !self.is_open(&id, now) {
            return None;
        }
        if !self.grants.contains_key(&id.digest) {
            let stored = self.shared.get(&grant_key(id.slot)).0;
            let grant: Grant = serde_json::from_slice(stored.strip_prefix(&id.digest)?).ok()?;
            let caller = Rc::new(Caller::new(grant.caller.clone(), None).ok()?);
            if self.grants.len() >= CACHED_GRANTS {
                self.grants.clear();
            }
            self.grants.insert(id.digest, Rc::new(Redeemed { id, grant, caller }));
        }
        self.grants.get(&id.digest).cloned()
    }
}
