//! x
pub(crate) async fn run(_: &seaworthy_testkit::Admin) -> anyhow::Result<Vec<&'static str>> {
    Ok(vec![])
}
