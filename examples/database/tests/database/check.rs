//! The check that needs no assertion. `SEAWORTHY_SEEDS=0..50` runs more of it.

use seaworthy::tokio;
use seaworthy_testkit::{Check, Result};

#[tokio::test(crate = "seaworthy::tokio")]
async fn it_passes_the_check() -> Result {
    let check = Check::new(
        env!("CARGO_BIN_EXE_database"),
        include_str!("../../sample.yaml"),
    );
    // A short one, with changes under crashes.
    let checked = check.seeds(21..22).run().await?;
    println!("{checked}");
    assert!(checked.sequences > 0);
    Ok(())
}
