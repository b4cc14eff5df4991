//! Draws a day from a seed: what runs at first, and every change after that.

use std::{f64::consts::TAU, time::Duration};

use clap::ValueEnum;
use fastrand::Rng;

use super::workloads::{Database, Job, Placement, Service, Size};

/// How often in a day an autoscaler looks at its Deployment.
const AUTOSCALER_ROUNDS: u32 = 48;
/// How many rounds of the evening before are played first, so that the day finds a cluster in use.
const EVENING_ROUNDS: u32 = 4;
/// As a HorizontalPodAutoscaler does, it ignores a need that is this near to the replicas.
const AUTOSCALER_TOLERANCE: f64 = 0.1;
const DATABASES: usize = 3;
const NOTICE_ROUNDS: u32 = 8;
/// The share of the spot instances that each round takes back.
const NOTICE_SHARE: f64 = 0.05;
const MILLICORES: [u32; 13] = [
    100, 100, 200, 250, 250, 500, 500, 750, 1000, 1000, 1500, 2000, 4000,
];
const GIB_PER_CORE: [u32; 6] = [1, 2, 2, 4, 4, 8];

/// A kind of day.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Profile {
    /// Autoscaled services and a few Jobs, on demand
    Services,
    /// Fewer services and many Jobs, on demand
    Batch,
    /// Services and Jobs on spot instances, with notices
    Spot,
}

pub(super) struct Trace {
    pub(super) profile: Profile,
    pub(super) length: Duration,
    /// From the start of the trace.
    pub(super) midnight: Duration,
    /// Each with its first replicas.
    pub(super) services: Vec<(Service, u32)>,
    pub(super) databases: Vec<Database>,
    /// In the order of their times, which count from the start of the trace.
    pub(super) changes: Vec<(Duration, Change)>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Scale {
        service: String,
        replicas: u32,
    },
    RollOut {
        service: String,
    },
    Run(Job),
    /// Warns this share of the spot instances, which the seed chooses.
    Notices {
        share: f64,
        seed: u64,
    },
}

impl Profile {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Services => "Services",
            Self::Batch => "Batch",
            Self::Spot => "Spot",
        }
    }

    pub(super) fn draw(self, seed: u32, length: Duration) -> Trace {
        let rng = &mut Rng::with_seed(u64::from(seed) << 8 | self as u64);
        let (services, jobs) = match self {
            Self::Services => (40, 8),
            Self::Batch => (20, 48),
            Self::Spot => (32, 16),
        };
        let mut trace = Trace {
            profile: self,
            length,
            midnight: length * EVENING_ROUNDS / AUTOSCALER_ROUNDS,
            services: Vec::new(),
            databases: Vec::new(),
            changes: Vec::new(),
        };
        for number in 0..services {
            trace.add_service(number, rng);
        }
        for number in 0..DATABASES {
            trace.databases.push(Database {
                name: format!("database-{number}"),
                size: size(&[500, 1000, 2000], rng),
            });
        }
        for number in 0..jobs {
            let job = Job {
                name: format!("job-{number}"),
                size: size(&[500, 1000, 1000, 2000, 4000], rng),
                pods: rng.u32(1..=10),
                duration: Duration::from_secs(rng.u64(120..1200)),
            };
            trace.add(0.9 * rng.f64(), Change::Run(job));
        }
        if self == Self::Spot {
            for round in 0..NOTICE_ROUNDS {
                let time = (f64::from(round) + 0.8 * rng.f64()) / f64::from(NOTICE_ROUNDS);
                let notices = Change::Notices {
                    share: NOTICE_SHARE,
                    seed: rng.u64(..),
                };
                trace.add(time, notices);
            }
        }
        trace.changes.sort_by_key(|(time, _)| *time);
        trace
    }
}

impl Trace {
    fn add(&mut self, share_of_day: f64, change: Change) {
        let seconds = self.midnight.as_secs_f64() + self.length.as_secs_f64() * share_of_day;
        self.changes
            .push((Duration::from_secs_f64(seconds.max(0.0)), change));
    }

    /// A quarter have one replica, a quarter have two or three, and the rest follow the daily wave.
    fn add_service(&mut self, number: usize, rng: &mut Rng) {
        let name = format!("service-{number}");
        let replicas = match number % 4 {
            0 => 1,
            1 => rng.u32(2..=3),
            _ => self.add_wave(&name, rng),
        };
        let placement = match (number % 4, rng.u8(..10)) {
            (0, _) => Placement::Anywhere,
            (_, 0..2) => Placement::SpreadOverZones,
            (_, 2..4) => Placement::PreferablyOverZones,
            (1, 4..7) => Placement::OnePerNode,
            _ => Placement::Anywhere,
        };
        // Half are deployed once in working hours.
        if rng.bool() {
            let service = name.clone();
            self.add((9.0 + 9.0 * rng.f64()) / 24.0, Change::RollOut { service });
        }
        let service = Service {
            name,
            size: size(&MILLICORES, rng),
            placement,
            has_budget: replicas > 1 && rng.bool(),
            may_surge: number % 16 != 12,
        };
        self.services.push((service, replicas));
    }

    /// Returns the first replicas. The peak is between noon and 4 p.m.
    fn add_wave(&mut self, name: &str, rng: &mut Rng) -> u32 {
        let most = 5.0 * 6f64.powf(rng.f64());
        let least = most * (0.25 + 0.3 * rng.f64());
        let peak = (12.0 + 4.0 * rng.f64()) / 24.0;
        let mut noise = 0.0;
        let mut need_at = |time: f64, rng: &mut Rng| {
            noise = 0.7 * noise + 0.16 * (rng.f64() - 0.5);
            let height = (1.0 + ((time - peak) * TAU).cos()) / 2.0;
            ((least + (most - least) * height) * (1.0 + noise)).max(2.0)
        };
        let time_of =
            |round: f64| (round - f64::from(EVENING_ROUNDS)) / f64::from(AUTOSCALER_ROUNDS);
        let first = need_at(time_of(0.0), rng).ceil() as u32;
        let mut current = first;
        let offset = rng.f64();
        for round in 0..EVENING_ROUNDS + AUTOSCALER_ROUNDS {
            let time = time_of(f64::from(round) + offset);
            let need = need_at(time, rng);
            let replicas = need.ceil() as u32;
            if replicas != current && (need / f64::from(current) - 1.0).abs() > AUTOSCALER_TOLERANCE
            {
                current = replicas;
                let service = name.to_owned();
                self.add(time, Change::Scale { service, replicas });
            }
        }
        first
    }
}

fn size(choices: &[u32], rng: &mut Rng) -> Size {
    let millicores = choices[rng.usize(..choices.len())];
    let gib_per_core = GIB_PER_CORE[rng.usize(..GIB_PER_CORE.len())];
    Size {
        millicores,
        mebibytes: (millicores * gib_per_core / 125).max(1) * 128,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_day_and_only_spot_has_notices() {
        let length = Duration::from_secs(3 * 3600);
        for profile in Profile::value_variants() {
            let Trace {
                changes, midnight, ..
            } = profile.draw(0, length);
            assert_eq!(changes, profile.draw(0, length).changes);
            assert_ne!(changes, profile.draw(1, length).changes);
            assert!(changes.iter().all(|(time, _)| *time < midnight + length));
            let is_notice = |(_, change): &(_, Change)| matches!(change, Change::Notices { .. });
            assert_eq!(changes.iter().any(is_notice), *profile == Profile::Spot);
        }
    }
}
