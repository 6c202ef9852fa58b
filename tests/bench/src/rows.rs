//! The rows of the table, and the aim of each.

use std::ops::{Div, Sub};

use serde::Serialize;

use crate::{percentile::percentile, route::Way};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Row {
    Service,
    ServiceCpu,
    List,
    Oidc,
    Impersonated,
    Crowd,
    Groups,
    Relayed,
    Certificate,
    SingleMedian,
    SingleP99,
    FirstCall,
    Download,
    Upload,
    Keystroke,
    IdleMemory,
    IdleCpu,
    StreamsCpu,
    StreamsReviews,
}

/// A cell of the table that Spokegate's figure is held against.
pub type Base = (Row, Way);

#[derive(Clone, Copy)]
enum Aim {
    /// As a share of the base.
    AtLeast(f64, Base),
    AtMostTimes(f64, Base),
    AtMostOver(f64, Base),
    AtMost(f64),
    /// The share is reported, and not judged.
    None(Base),
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Verdict {
    pub result: String,
    pub aim: Option<String>,
    pub met: Option<bool>,
}

impl Row {
    pub fn title(self) -> &'static str {
        self.definition().0
    }

    fn definition(self) -> (&'static str, Aim) {
        let (direct, bare) = ((self, Way::Direct), (self, Way::BareEnvoys));
        let hub_token = (Self::List, Way::Spokegate);
        match self {
            Self::Service => ("1 KiB from a Service, req/s", Aim::AtLeast(0.85, bare)),
            Self::ServiceCpu => ("proxy CPU for each of those, µs", Aim::AtMostTimes(1.2, bare)),
            Self::List => ("ConfigMap list, hub token, req/s", Aim::AtLeast(0.8, direct)),
            Self::Oidc => ("the list with an OIDC token, req/s", Aim::AtLeast(0.85, hub_token)),
            Self::Impersonated => ("the list with --as, req/s", Aim::AtLeast(0.85, hub_token)),
            Self::Crowd => ("the list with 1,000 callers in turn, req/s", Aim::AtLeast(0.85, hub_token)),
            Self::Groups => ("the list with 500 groups, req/s", Aim::None(hub_token)),
            Self::Relayed => ("the list through a relay, hub token, req/s", Aim::None(hub_token)),
            Self::Certificate => (
                "the list through a relay, client certificate, req/s",
                Aim::AtLeast(0.85, (Self::Relayed, Way::Spokegate)),
            ),
            Self::SingleMedian => ("one list at a time, median, ms", Aim::AtMostOver(1.0, direct)),
            Self::SingleP99 => ("one list at a time, p99, ms", Aim::AtMostTimes(2.0, bare)),
            Self::FirstCall => ("first list after a quiet time, ms", Aim::AtMostOver(10.0, direct)),
            Self::Download => ("download, MB/s", Aim::AtLeast(0.8, bare)),
            Self::Upload => ("upload, MB/s", Aim::AtLeast(0.8, bare)),
            Self::Keystroke => ("keystroke echo beside a download, p99, ms", Aim::AtMost(10.0)),
            Self::IdleMemory => ("idle agent pod, anonymous memory, MiB", Aim::AtMost(40.0)),
            Self::IdleCpu => ("idle agent pod, CPU, millicores", Aim::AtMost(2.0)),
            Self::StreamsCpu => ("10,000 open watches of 1,000 callers, hub CPU, % of a core", Aim::AtMost(5.0)),
            Self::StreamsReviews => ("their TokenReviews for each credential and 4 s", Aim::AtMost(1.0)),
        }
    }

    /// Compares within each round, since a machine's speed drifts from one to the next. `None` if a figure
    /// that it needs was not measured.
    pub fn verdict(self, samples: impl Fn(Base) -> Option<Vec<f64>>) -> Option<Verdict> {
        let ours = samples((self, Way::Spokegate))?;
        let against = |base, compare: fn(f64, f64) -> f64| {
            let rounds: Vec<_> = ours.iter().zip(samples(base)?).map(|(ours, theirs)| compare(*ours, theirs)).collect();
            Some(percentile(&rounds, 50.0))
        };
        let name = |(row, way): Base| match row {
            _ if row == self => way.title(),
            Self::Relayed => "the relayed hub token",
            _ => "the hub token",
        };
        let share = |base| against(base, f64::div).map(|share| (share, format!("{share:.2} × {}", name(base))));
        let (result, judged) = match self.definition().1 {
            Aim::AtLeast(aim, base) => {
                share(base).map(|(share, text)| (text, Some((format!("≥ {aim}"), share >= aim))))?
            }
            Aim::AtMostTimes(aim, base) => {
                share(base).map(|(share, text)| (text, Some((format!("≤ {aim}"), share <= aim))))?
            }
            Aim::AtMostOver(aim, base) => {
                let over = against(base, f64::sub)?;
                (format!("{over:+.2} over {}", name(base)), Some((format!("≤ +{aim}"), over <= aim)))
            }
            Aim::AtMost(aim) => {
                let median = percentile(&ours, 50.0);
                (format!("{median:.1}"), Some((format!("≤ {aim}"), median <= aim)))
            }
            Aim::None(base) => (share(base)?.1, None),
        };
        let (aim, met) = judged.unzip();
        Some(Verdict { result, aim, met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_aim_is_judged_against_its_own_base() {
        let judge = |row: Row, ours: f64| {
            let sample = |(of, way)| match way {
                Way::Spokegate if of == row => ours,
                Way::Spokegate => 50.0,
                Way::Direct => 200.0,
                _ => 100.0,
            };
            row.verdict(|cell| Some(vec![sample(cell)])).map(|verdict| (verdict.result, verdict.met)).unwrap()
        };
        assert_eq!(judge(Row::Service, 85.0), ("0.85 × two bare Envoys".into(), Some(true)));
        assert_eq!(judge(Row::List, 150.0), ("0.75 × direct".into(), Some(false)));
        assert_eq!(judge(Row::ServiceCpu, 121.0), ("1.21 × two bare Envoys".into(), Some(false)));
        assert_eq!(judge(Row::FirstCall, 209.0), ("+9.00 over direct".into(), Some(true)));
        assert_eq!(judge(Row::IdleCpu, 2.5), ("2.5".into(), Some(false)));
        assert_eq!(judge(Row::Groups, 10.0), ("0.20 × the hub token".into(), None));
        assert_eq!(Row::Service.verdict(|(_, way)| (way == Way::Spokegate).then(|| vec![1.0])), None);
    }

    #[test]
    fn samples_of_different_rounds_are_never_compared() {
        let (ours, bare) = ([338.0, 403.0, 253.0, 241.0, 380.0], [344.0, 593.0, 394.0, 393.0, 487.0]);
        let verdict = Row::Download.verdict(|(_, way)| Some(if way == Way::Spokegate { ours } else { bare }.into()));
        // The two medians would give 0.86.
        assert_eq!(verdict.unwrap().result, "0.68 × two bare Envoys");
    }
}
