//! Passes over a test that needs a newer Kubernetes, and says so.

use std::io::{self, Write};

use tokio::process::Command;

use super::{API_SERVER, binaries::fetch_binaries};
use crate::error::{Error, IoContext, Result};

/// Whether clusters will run at least this major and minor version of Kubernetes. None is started to
/// find out.
///
/// If not, a line such as `skipped: gangs: it needs Kubernetes 1.37` goes to standard error, where
/// the test harness does not hide it.
///
/// ```no_run
/// # async fn test() -> seaworthy_testkit::Result {
/// if !seaworthy_testkit::has_kubernetes((1, 37), "gangs").await? {
///     return Ok(());
/// }
/// # Ok(()) }
/// ```
pub async fn has_kubernetes(needed: (u32, u32), test: &str) -> Result<bool> {
    let program = fetch_binaries().await?.join(API_SERVER);
    let output = Command::new(&program).arg("--version").output().await;
    let output = output.cannot("run", &program)?;
    let text = String::from_utf8_lossy(&output.stdout);
    let numbers = text.split(|character: char| !character.is_ascii_digit());
    let mut numbers = numbers.filter_map(|number| number.parse().ok());
    let Some(found) = numbers.next().zip(numbers.next()) else {
        let problem = format!("{} gives its version as {text:?}", program.display());
        return Err(Error::Binaries(problem));
    };
    if found < needed {
        let (major, minor) = needed;
        let line = format!("\nskipped: {test}: it needs Kubernetes {major}.{minor}\n");
        let _ = io::stderr().write_all(line.as_bytes());
    }
    Ok(found >= needed)
}
