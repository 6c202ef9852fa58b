//! What this replica has recorded of each object. It is kept in the spool, so a restart misses no lasting change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use spokegate_audit::HubEvent;

use super::snapshot::{SPOKES, Snapshot, Suspension, Timed};

#[derive(Default, Serialize, Deserialize)]
pub struct Observed {
    /// By resource, and then by name.
    objects: BTreeMap<String, BTreeMap<String, Object>>,
    /// The resources that have ever been listed to the end.
    listed: BTreeSet<String>,
    #[serde(skip)]
    pub is_unsaved: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Object {
    uid: String,
    /// The ids of its events.
    events: Vec<String>,
    deletion: Option<HubEvent>,
    /// These two are of a Spoke.
    suspended: bool,
    generation: i64,
}

impl Observed {
    /// Returns the events that are new. `snapshot` is `None` for an object that is gone.
    pub fn update(&mut self, resource: &str, name: &str, snapshot: Option<Snapshot>) -> Vec<Timed> {
        let objects = self.objects.entry(resource.into()).or_default();
        let (mut before, mut events) = (objects.remove(name), Vec::new());
        if let Some(gone) = before.take_if(|before| snapshot.as_ref().is_none_or(|now| now.uid != before.uid)) {
            events.extend(gone.deletion.map(|event| (event, None)));
            self.is_unsaved = true;
        }
        let Some(Snapshot { uid, events: shown, deletion, spoke }) = snapshot else { return events };
        let now = Object {
            uid,
            events: shown.iter().map(|(event, _)| event.id.clone()).collect(),
            deletion,
            suspended: spoke.as_ref().is_some_and(|spoke| spoke.is_suspended),
            generation: spoke.as_ref().map_or(0, |spoke| spoke.generation),
        };
        events.extend(
            shown.into_iter().filter(|(event, _)| before.as_ref().is_none_or(|it| !it.events.contains(&event.id))),
        );
        // A new replica cannot tell when a Spoke was suspended, and so not which id the others gave that.
        let was_suspended = before.as_ref().map_or(now.suspended && !self.listed.contains(resource), |it| it.suspended);
        if let Some(spoke) = spoke.filter(|_| now.suspended != was_suspended) {
            events.push((suspension(name, &now.uid, &spoke, before.as_ref()), None));
        }
        self.is_unsaved |= before.as_ref() != Some(&now);
        objects.insert(name.into(), now);
        events
    }

    /// A list has ended, and had these names. Returns the deletions of all others.
    pub fn retain(&mut self, resource: &str, names: &BTreeSet<String>) -> Vec<Timed> {
        self.is_unsaved |= self.listed.insert(resource.into());
        let known = self.objects.get(resource).into_iter().flat_map(BTreeMap::keys);
        let gone: Vec<String> = known.filter(|name| !names.contains(*name)).cloned().collect();
        gone.iter().flat_map(|name| self.update(resource, name, None)).collect()
    }
}

fn suspension(name: &str, uid: &str, spoke: &Suspension, before: Option<&Object>) -> HubEvent {
    // The generation outlasts writes of the status, so a replica that was down at the time still finds the same id.
    let version = match before {
        Some(before) if before.generation == spoke.generation => format!("resourceVersion {}", spoke.resource_version),
        _ => format!("generation {}", spoke.generation),
    };
    let event = HubEvent::new(if spoke.is_suspended { "suspended" } else { "resumed" }, &[uid, &version]);
    event.about(SPOKES, name).on(name).with(spoke.annotation.as_ref().map(|by| json!({"suspendedBy": by})).into())
}
