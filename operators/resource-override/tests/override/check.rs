//! The check that needs no assertion. `SEAWORTHY_SEEDS=0..50` runs more of it.

use seaworthy_testkit::{Check, Result};

#[tokio::test]
async fn it_passes_the_check() -> Result {
    let check = Check::new(crate::BINARY, include_str!("cluster.yaml"));
    println!("{}", check.seeds(0..2).run().await?);
    Ok(())
}
