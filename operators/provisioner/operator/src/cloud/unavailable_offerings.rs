//! Remembers for a while which offerings were sold out.
//!
//! It is kept in memory, since a restart can learn it again with one launch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seaworthy_planner::Catalog;

use super::StockOut;
use crate::api::real_time;
use crate::state::Revision;

const TTL: Duration = Duration::from_secs(180);

/// When each stock-out is forgotten. It holds only for the revision of the class that met it.
#[derive(Debug, Default)]
pub(crate) struct UnavailableOfferings(Mutex<HashMap<(Revision, StockOut), Instant>>);

impl UnavailableOfferings {
    pub(crate) fn mark(&self, class: Revision, stock_out: StockOut, now: Instant) {
        self.0
            .lock()
            .insert((class, stock_out), now + real_time(TTL));
    }

    /// `catalog` with what is sold out marked so.
    pub(crate) fn apply(
        &self,
        class: &Revision,
        mut catalog: Arc<Catalog>,
        now: Instant,
    ) -> Arc<Catalog> {
        let mut sold_out = self.0.lock();
        sold_out.retain(|_, until| *until > now);
        for (_, stock_out) in sold_out.keys().filter(|(revision, _)| revision == class) {
            for kind in &mut Arc::make_mut(&mut catalog).types {
                for index in 0..kind.offerings.len() {
                    if stock_out.covers(kind, &kind.offerings[index]) {
                        kind.offerings[index].available = false;
                    }
                }
            }
        }
        catalog
    }

    /// The time until the next offering may be tried again.
    pub(crate) fn next_expiry(&self, now: Instant) -> Option<Duration> {
        let sold_out = self.0.lock();
        let ends = sold_out.values();
        ends.filter_map(|end| end.checked_duration_since(now)).min()
    }
}

#[cfg(test)]
mod tests {
    use seaworthy_planner::catalog::Table;

    use super::*;

    #[test]
    fn a_stock_out_ends_with_time_or_with_a_change_of_class() {
        let revision = |generation| Revision {
            uid: Some("uid".into()),
            generation: Some(generation),
        };
        let unavailable = UnavailableOfferings::default();
        let now = Instant::now();
        let catalog = Arc::new(Table::built_in().catalog(&["a".into(), "b".into()]));
        let zone = StockOut {
            zone: Some("a".into()),
            ..StockOut::default()
        };
        unavailable.mark(revision(1), zone, now);
        let available = |generation, time| {
            let catalog = unavailable.apply(&revision(generation), catalog.clone(), time);
            let offerings = catalog.types[0].offerings.iter();
            offerings.filter(|offering| offering.available).count()
        };
        assert_eq!(available(1, now), 2);
        assert_eq!(available(2, now), 4);
        assert_eq!(available(1, now + TTL), 4);
    }
}
