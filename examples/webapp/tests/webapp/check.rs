//! The check that needs no assertion. `SEAWORTHY_SEEDS=0..50` runs more of it.

use seaworthy::tokio;
use seaworthy_testkit::{Check, Result};

#[tokio::test(crate = "seaworthy::tokio")]
async fn it_passes_the_check() -> Result {
    let check = Check::new(
        env!("CARGO_BIN_EXE_webapp"),
        include_str!("../../shop.yaml"),
    );
    println!("{}", check.seeds(0..2).run().await?);
    Ok(())
}
