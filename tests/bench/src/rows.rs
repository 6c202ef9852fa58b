//! The rows of the table, and the target of each.

use std::ops::{Div, Sub};

use serde::Serialize;

use crate::{percentile::percentile, route::Variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Row {
    WanCall,
    WanCallTrips,
    WanFirstCall,
    WanFirstCallTrips,
    WanUpgrade,
    WanUpgradeTrips,
    WanWatchBytes,
    WanOpenApiBytes,
    WanListBytes,
    WanKeystroke,
    WanDownload,
    Service,
    ServiceCpu,
    List,
    Oidc,
    Impersonated,
    #[serde(rename = "crowd")]
    ManyCallers,
    Groups,
    Relayed,
    Certificate,
    SingleMedian,
    SingleP99,
    FirstCall,
    Download,
    Upload,
    Keystroke,
    BesideRefused,
    BesideRefusedByHub,
    BesideLists,
    IdleMemory,
    IdleCpu,
    StreamsCpu,
    StreamsReviews,
    LockedStream,
    RecordedEcho,
    RecordedShell,
    RecordedGrowth,
    AuditStore,
    SearchTime,
    SearchMemory,
    AccessRules,
}

/// A cell of the table.
pub type Cell = (Row, Variant);

#[derive(Clone, Copy)]
enum Target {
    /// As a ratio to the baseline cell.
    AtLeast(f64, Cell),
    AtMostTimes(f64, Cell),
    AtMostOver(f64, Cell),
    AtMost(f64),
    /// Twice the baseline cell, and this much more.
    AtMostOverTwice(f64, Cell),
    /// The ratio is reported, with no threshold.
    None(Cell),
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Comparison {
    pub result: String,
    pub aim: Option<String>,
    pub met: Option<bool>,
}

impl Row {
    pub fn title(self) -> &'static str {
        self.definition().0
    }

    fn definition(self) -> (&'static str, Target) {
        let (direct, bare) = ((self, Variant::Direct), (self, Variant::BareEnvoys));
        let hub_token = (Self::List, Variant::Spokegate);
        let fair = Target::AtMostOverTwice(50.0, direct);
        match self {
            Self::WanCall => ("slow link: one call from a new client, ms", Target::AtMost(115.0)),
            Self::WanCallTrips => ("slow link: its round trips", Target::AtMost(1.0)),
            Self::WanFirstCall => ("slow link: first call to an idle cluster, ms", Target::AtMost(220.0)),
            Self::WanFirstCallTrips => ("slow link: its round trips", Target::AtMost(2.0)),
            Self::WanUpgrade => ("slow link: an upgrade until its 101, ms", Target::AtMost(220.0)),
            Self::WanUpgradeTrips => ("slow link: its round trips", Target::AtMost(2.0)),
            Self::WanWatchBytes => ("slow link: 200 watch events of pods, kB", Target::AtMostTimes(0.2, direct)),
            Self::WanOpenApiBytes => ("slow link: OpenAPI for kubectl explain, kB", Target::AtMostTimes(0.2, direct)),
            Self::WanListBytes => ("slow link: a pod list of 100 KiB, kB", Target::AtMostTimes(0.2, direct)),
            Self::WanKeystroke => ("slow link: keystroke echo beside a download, p99, ms", Target::AtMost(200.0)),
            Self::WanDownload => ("slow link: that download, MB/s", Target::None(direct)),
            Self::Service => ("1 KiB from a Service, req/s", Target::AtLeast(0.7, bare)),
            Self::ServiceCpu => ("proxy CPU for each of those, µs", Target::AtMostTimes(1.6, bare)),
            Self::List => ("ConfigMap list, hub token, req/s", Target::AtLeast(0.9, bare)),
            Self::Oidc => ("the list with an OIDC token, req/s", Target::AtLeast(0.85, hub_token)),
            Self::Impersonated => ("the list with --as, req/s", Target::AtLeast(0.85, hub_token)),
            Self::ManyCallers => ("the list with 1,000 callers in turn, req/s", Target::AtLeast(0.85, hub_token)),
            Self::Groups => ("the list with 500 groups, req/s", Target::None(hub_token)),
            Self::Relayed => ("the list through a relay, hub token, req/s", Target::None(hub_token)),
            Self::Certificate => (
                "the list through a relay, client certificate, req/s",
                Target::AtLeast(0.85, (Self::Relayed, Variant::Spokegate)),
            ),
            Self::SingleMedian => ("one list at a time, median, ms", Target::AtMostOver(0.7, bare)),
            Self::SingleP99 => ("one list at a time, p99, ms", Target::AtMostTimes(2.0, bare)),
            Self::FirstCall => ("first list after a quiet time, ms", Target::AtMostOver(10.0, direct)),
            Self::Download => ("download, MB/s", Target::AtLeast(0.75, bare)),
            Self::Upload => ("upload, MB/s", Target::AtLeast(0.68, bare)),
            Self::Keystroke => ("keystroke echo beside a download, p99, ms", Target::AtMost(10.0)),
            Self::BesideRefused => ("a call beside 2,000 that another cluster refuses, p90, ms", fair),
            Self::BesideRefusedByHub => ("a call beside 2,000 that the hub refuses, p90, ms", fair),
            Self::BesideLists => ("a call beside 2,000 lists of the same cluster, p90, ms", fair),
            Self::IdleMemory => ("idle agent pod, anonymous memory, MiB", Target::AtMost(40.0)),
            Self::IdleCpu => ("idle agent pod, CPU, millicores", Target::AtMost(2.0)),
            Self::StreamsCpu => ("10,000 open watches of 1,000 callers, hub CPU, % of a core", Target::AtMost(5.0)),
            Self::StreamsReviews => ("their TokenReviews for each credential and 4 s", Target::AtMost(1.0)),
            Self::LockedStream => ("a Lock ends one of 10,000 open watches, and no other, s", Target::AtMost(5.0)),
            Self::RecordedEcho => ("keystroke echo while recorded, extra median, ms", Target::AtMost(1.0)),
            Self::RecordedShell => ("500 recorded shells, hub memory for each, KiB", Target::AtMost(256.0)),
            Self::RecordedGrowth => ("one more prints 1 GiB, growth of that memory, MiB", Target::AtMost(8.0)),
            Self::AuditStore => ("the audit store, extra CPU for a request, %", Target::AtMost(5.0)),
            Self::SearchTime => ("a search of a day of 10 million records for one user, s", Target::AtMost(20.0)),
            Self::SearchMemory => ("the fleet API's peak memory in that search, MiB", Target::AtMost(100.0)),
            Self::AccessRules => (
                "1,000 each of policies, live requests and Locks, extra proxy CPU for a request, %",
                Target::AtMost(5.0),
            ),
        }
    }

    /// Compares within each round, since a machine's speed drifts from one to the next. `None` if a figure
    /// that it needs was not measured.
    pub fn comparison(self, samples: impl Fn(Cell) -> Option<Vec<f64>>) -> Option<Comparison> {
        let ours = samples((self, Variant::Spokegate))?;
        let against = |baseline, compare: fn(f64, f64) -> f64| {
            let rounds: Vec<_> =
                ours.iter().zip(samples(baseline)?).map(|(ours, theirs)| compare(*ours, theirs)).collect();
            Some(percentile(&rounds, 50.0))
        };
        let name = |(row, variant): Cell| match row {
            _ if row == self => variant.title(),
            Self::Relayed => "the relayed hub token",
            _ => "the hub token",
        };
        let ratio =
            |baseline| against(baseline, f64::div).map(|ratio| (ratio, format!("{ratio:.2} × {}", name(baseline))));
        let (result, check) = match self.definition().1 {
            Target::AtLeast(aim, baseline) => {
                ratio(baseline).map(|(ratio, text)| (text, Some((format!("≥ {aim}"), ratio >= aim))))?
            }
            Target::AtMostTimes(aim, baseline) => {
                ratio(baseline).map(|(ratio, text)| (text, Some((format!("≤ {aim}"), ratio <= aim))))?
            }
            Target::AtMostOver(aim, baseline) => {
                let over = against(baseline, f64::sub)?;
                (format!("{over:+.2} over {}", name(baseline)), Some((format!("≤ +{aim}"), over <= aim)))
            }
            Target::AtMostOverTwice(aim, baseline) => {
                let over = against(baseline, |ours, theirs| ours - 2.0 * theirs)?;
                (format!("{over:+.1} over twice {}", name(baseline)), Some((format!("≤ +{aim}"), over <= aim)))
            }
            Target::AtMost(aim) => {
                let median = percentile(&ours, 50.0);
                (format!("{median:.1}"), Some((format!("≤ {aim}"), median <= aim)))
            }
            Target::None(baseline) => (ratio(baseline)?.1, None),
        };
        let (aim, met) = check.unzip();
        Some(Comparison { result, aim, met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_target_is_compared_with_its_own_baseline() {
        let evaluate = |row: Row, ours: f64| {
            let sample = |(of, variant)| match variant {
                Variant::Spokegate if of == row => ours,
                Variant::Spokegate => 50.0,
                Variant::Direct => 200.0,
                _ => 100.0,
            };
            row.comparison(|cell| Some(vec![sample(cell)]))
                .map(|comparison| (comparison.result, comparison.met))
                .unwrap()
        };
        assert_eq!(evaluate(Row::Service, 85.0), ("0.85 × two bare Envoys".into(), Some(true)));
        assert_eq!(evaluate(Row::List, 75.0), ("0.75 × two bare Envoys".into(), Some(false)));
        assert_eq!(evaluate(Row::BesideLists, 451.0), ("+51.0 over twice direct".into(), Some(false)));
        assert_eq!(evaluate(Row::ServiceCpu, 161.0), ("1.61 × two bare Envoys".into(), Some(false)));
        assert_eq!(evaluate(Row::FirstCall, 209.0), ("+9.00 over direct".into(), Some(true)));
        assert_eq!(evaluate(Row::IdleCpu, 2.5), ("2.5".into(), Some(false)));
        assert_eq!(evaluate(Row::Groups, 10.0), ("0.20 × the hub token".into(), None));
        assert_eq!(Row::Service.comparison(|(_, variant)| (variant == Variant::Spokegate).then(|| vec![1.0])), None);
    }

    #[test]
    fn samples_of_different_rounds_are_never_compared() {
        let (ours, bare) = ([338.0, 403.0, 253.0, 241.0, 380.0], [344.0, 593.0, 394.0, 393.0, 487.0]);
        let comparison = Row::Download
            .comparison(|(_, variant)| Some(if variant == Variant::Spokegate { ours } else { bare }.into()));
        // The two medians would give 0.86.
        assert_eq!(comparison.unwrap().result, "0.68 × two bare Envoys");
    }
}
