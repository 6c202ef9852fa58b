//! What a restore does with one object.

use kube::api::DynamicObject;

use crate::backup::Kind;

/// In write order. Locks and revocations are enforced before anything is trusted, and enrolments precede their Spokes.
/// The serving CA precedes the fleet CA and enrolments, which would make a second run treat the hub as in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Locks,
    Revocations,
    ServingCa,
    Configuration,
    FleetCa,
    Enrolments,
    /// From here on, a saved enrolment that is missing counts as invalidated.
    Marker,
    Spokes,
    AccessPolicies,
}

pub struct Step {
    pub stage: Stage,
    pub kind: Kind,
    pub name: String,
    pub action: Action,
    /// Human-readable; may be empty.
    pub reason: String,
}

pub enum Action {
    /// An object with a resourceVersion replaces that version, and any other is created.
    Write(Box<DynamicObject>),
    Unchanged,
    /// The hub's object differs from the saved one, and stays.
    Keep,
    /// The object is needed, and cannot be restored.
    Fail,
}

/// An action and its reason.
pub type Decision = (Action, String);

impl Action {
    /// Writes the saved object over the live one, if there is one.
    pub fn write(saved: &DynamicObject, live: Option<&DynamicObject>) -> Self {
        let mut object = saved.clone();
        object.metadata = live.map_or(object.metadata, |live| live.metadata.clone());
        if let Some(labels) = &saved.metadata.labels {
            object.metadata.labels.get_or_insert_default().extend(labels.clone());
        }
        // The type of a Secret cannot change.
        if let Some(type_) = live.and_then(|live| live.data.get("type")) {
            object.data["type"] = type_.clone();
        }
        (object.metadata.uid, object.metadata.namespace) = (None, None);
        Self::Write(Box::new(object))
    }

    pub fn with_reason(self, reason: impl Into<String>) -> Decision {
        (self, reason.into())
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Write(object) if object.metadata.resource_version.is_some() => "update",
            Self::Write(_) => "create",
            Self::Unchanged => "unchanged",
            Self::Keep => "keep",
            Self::Fail => "fail",
        }
    }
}
