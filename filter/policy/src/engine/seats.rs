//! Counts open streams by name, so that one cluster or caller cannot starve the rest.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use crate::{config::Limits, identity::Caller, names::ClusterName, status::Refusal};

#[derive(Clone, Default)]
pub(super) struct Seating {
    clusters: Seats,
    /// Callers whom the hub does not know are counted apart, so that they cannot crowd out the others.
    clusters_for_strangers: Seats,
    callers: Seats,
}

impl Seating {
    pub fn seat(
        &self,
        limits: &Limits,
        cluster: &ClusterName,
        caller: Option<&Caller>,
    ) -> Result<(Seat, Option<Seat>), Refusal> {
        let full = |whose: &str, limit: u32, value: &str| {
            Refusal::new(429, format!("{whose} {limit} open requests; close some, or raise limits.{value}"))
        };
        let own = caller.map(|caller| {
            let seat = self.callers.take(&caller.identity().username, limits.streams_per_caller);
            seat.ok_or_else(|| full("you have", limits.streams_per_caller, "streamsPerCaller"))
        });
        let own = own.transpose()?;
        let clusters = if caller.is_some() { &self.clusters } else { &self.clusters_for_strangers };
        let seat = clusters.take(cluster.as_str(), limits.streams_per_cluster);
        Ok((seat.ok_or_else(|| full("this cluster has", limits.streams_per_cluster, "streamsPerCluster"))?, own))
    }
}

#[derive(Clone, Default)]
struct Seats(Rc<RefCell<BTreeMap<Rc<str>, u32>>>);

/// Given back when it is dropped.
pub(super) struct Seat {
    seats: Seats,
    name: Rc<str>,
}

impl Seats {
    fn take(&self, name: &str, limit: u32) -> Option<Seat> {
        let mut taken = self.0.borrow_mut();
        let (name, count) = taken.get_key_value(name).map_or_else(|| (name.into(), 0), |(name, n)| (name.clone(), *n));
        (count < limit).then(|| {
            taken.insert(name.clone(), count + 1);
            Seat { seats: self.clone(), name }
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.0.borrow_mut();
        match taken.get_mut(&self.name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.name)),
        }
    }
}
