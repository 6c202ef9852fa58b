//! Gives each Spoke a task of its own, so that one slow agent delays no other, and wakes a task
//! only when something about its Spoke has changed.

use std::{collections::BTreeMap, sync::Arc};

use spokegate_supervisor::channel::{changed, latest, publish};
use spokegate_tunnel::Connectivity;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::reconciler::{self, Charge};
use crate::{
    context::{Desk, Sources},
    fleet::index::{Member, Roster},
};

struct Post {
    charge: watch::Sender<Arc<Charge>>,
    connectivity: watch::Sender<Option<Connectivity>>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(desk: Arc<Desk>, sources: Sources) {
    let (mut roster, mut connected) = (sources.roster.clone(), desk.tunnel.connected());
    let (mut posts, mut staffed) = (BTreeMap::<ClusterName, Post>::new(), None::<Arc<Roster>>);
    loop {
        let (fleet, present) = (latest(&mut roster), latest(&mut connected));
        if let Some(fleet) = fleet.filter(|fleet| !staffed.as_ref().is_some_and(|held| Arc::ptr_eq(held, fleet))) {
            // A new Spoke of an old name gets a new task, which remembers nothing.
            posts.retain(|name, post| {
                let uid = &post.charge.borrow().member.spoke.metadata.uid;
                fleet.members.get(name).is_some_and(|member| member.spoke.metadata.uid == *uid)
            });
            for (name, member) in &fleet.members {
                let charge = Arc::new(charge(&fleet, member));
                if let Some(post) = posts.get(name) {
                    publish(&post.charge, charge);
                    continue;
                }
                let (charge, connectivity) =
                    (watch::Sender::new(charge), watch::Sender::new(present.get(name).copied()));
                let task = tokio::spawn(reconciler::run(
                    desk.clone(),
                    sources.clone(),
                    charge.subscribe(),
                    connectivity.subscribe(),
                ));
                posts.insert(name.clone(), Post { charge, connectivity, _task: AbortOnDropHandle::new(task) });
            }
            staffed = Some(fleet);
        }
        for (name, post) in &posts {
            publish(&post.connectivity, present.get(name).copied());
        }
        tokio::select! {
            () = changed(&mut roster) => {}
            () = changed(&mut connected) => {}
        }
    }
}

fn charge(roster: &Roster, member: &Arc<Member>) -> Charge {
    let (table, name) = (&roster.identifiers, &member.name);
    Charge {
        member: member.clone(),
        identifiers: table.identifiers(name).map(ToString::to_string).unwrap_or_default(),
        identifier_problems: table.problems(name).to_vec(),
        service_policy: table.service_policy(name),
    }
}
