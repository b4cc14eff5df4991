//! What `?` makes of an error. These need no cluster.

use std::error::Error;
use std::io;

use anyhow::Context as _;
use seaworthy::{Result, Stop};

type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum Own {
    #[error("cannot reach the primary")]
    Unreachable(#[source] io::Error),
    #[error(transparent)]
    Framework(#[from] Stop),
}

impl Unpin for Own {}

fn unreachable() -> Own {
    Own::Unreachable(io::Error::other("connection refused"))
}

/// It is the same in every way that `Debug` shows, its class among them.
#[track_caller]
fn assert_is(stop: impl Into<Stop>, expected: &Stop) {
    assert_eq!(format!("{:?}", stop.into()), format!("{expected:?}"));
}

#[test]
fn any_error_is_retried_and_keeps_its_causes() {
    let message = "cannot reach the primary: connection refused";
    let failed = Stop::retry("ReconcileFailed", message);
    assert_is(unreachable(), &failed);
    assert_is(BoxError::from(unreachable()), &failed);
    assert_is(anyhow::Error::from(unreachable()), &failed);
    assert_is(message, &failed);

    let pass = || -> Result { Ok(Err(unreachable()).context("cannot hand over")?) };
    let failed = Stop::retry("ReconcileFailed", format!("cannot hand over: {message}"));
    assert_is(pass().unwrap_err(), &failed);
}

#[test]
fn a_stop_stays_what_it_is_inside_another_error() {
    for make in [Stop::waiting, Stop::retry, Stop::terminal] {
        let stop = make("NoPrimary", "no member leads");
        let within_anyhow = || anyhow::Error::from(stop.clone());
        assert_is(within_anyhow(), &stop);
        assert_is(BoxError::from(stop.clone()), &stop);
        assert_is(BoxError::from(within_anyhow()), &stop);
        assert_is(Own::from(stop.clone()), &stop);

        let explained = make("NoPrimary", "cannot back up: no member leads");
        assert_is(within_anyhow().context("cannot back up"), &explained);
        let as_context = anyhow::anyhow!("timed out").context(stop.clone());
        assert_is(as_context, &make("NoPrimary", "no member leads: timed out"));
    }
}
