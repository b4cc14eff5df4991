//! Reads the audit log: who wrote what, and who has stopped.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::error::{Error, IoContext, Result};

/// One write request, accepted or refused. A field that does not apply is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// Such as `system:serviceaccount:shop:operator`.
    pub user: String,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// `create`, `update`, `patch` (an apply too), `delete` or `deletecollection`.
    pub verb: String,
    /// The resource's API group.
    pub group: String,
    /// The plural name, such as `deployments`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The reply's HTTP status.
    pub code: u16,
    /// When the API server received the request.
    pub received: SystemTime,
    pub(crate) api_version: String,
}

impl Write {
    /// Whether `who` is this write's user, the name of its ServiceAccount, or the product in its
    /// user agent.
    pub fn is_by(&self, who: &str) -> bool {
        let account = self
            .user
            .strip_prefix("system:serviceaccount:")
            .and_then(|rest| rest.split_once(':'));
        self.user == who
            || account.is_some_and(|(_, name)| name == who)
            || self.user_agent.split('/').next() == Some(who)
    }

    /// Whether it is for a Lease. A leader renews its own every two seconds, however settled it is.
    pub fn is_lease(&self) -> bool {
        (&*self.group, &*self.resource) == ("coordination.k8s.io", "leases")
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = slashed(&self.resource, &self.subresource);
        let object = slashed(&self.namespace, &self.name);
        write!(f, "{} {resource} {object} ({})", self.verb, self.code)
    }
}

impl Admin {
    /// Every write request so far, oldest first. Later calls only add to the list.
    pub async fn writes(&self) -> Result<Vec<Write>> {
        self.audit().read("")
    }

    /// The write requests of one user, by [`Write::is_by`], without those for
    /// [Leases](Write::is_lease).
    pub async fn writes_by(&self, who: &str) -> Result<Vec<Write>> {
        self.audit().read_by(who)
    }

    /// Waits until a user has made no write for `period`. Leases do not count.
    pub async fn wait_quiet(&self, who: &str, period: Duration) -> Result {
        let mut audit = self.audit();
        audit.read(who)?;
        let began = Instant::now();
        let mut last_write = Instant::now();
        let mut writes = Vec::new();
        while last_write.elapsed() < period {
            sleep(Duration::from_millis(100)).await;
            let new = audit.read_by(who)?;
            if !new.is_empty() {
                writes.extend(new);
                last_write = Instant::now();
                if began.elapsed() > self.timeout {
                    return self.explained(Err(not_quiet(who, &writes))).await;
                }
            }
        }
        Ok(())
    }

    /// Fails if a user makes any write in the next `period`. Leases do not count.
    pub async fn assert_quiet(&self, who: &str, period: Duration) -> Result {
        let began = SystemTime::now();
        sleep(period).await;
        let mut writes = self.audit().read_by(who)?;
        // By time, not by place in the log: a write can be seen in the cluster before its line is
        // there.
        writes.retain(|write| write.received >= began);
        if writes.is_empty() {
            Ok(())
        } else {
            self.explained(Err(not_quiet(who, &writes))).await
        }
    }

    pub(crate) fn audit_tail(&self) -> AuditTail {
        AuditTail {
            reader: self.audit(),
            writes: Vec::new(),
        }
    }

    fn audit(&self) -> AuditReader {
        AuditReader {
            path: self.folder.audit_log(),
            offset: 0,
        }
    }
}

/// `first/second`, or the one of them that is not empty.
pub(crate) fn slashed(first: &str, second: &str) -> String {
    format!("{first}/{second}").trim_matches('/').to_owned()
}

fn not_quiet(who: &str, writes: &[Write]) -> Error {
    let mut counts = BTreeMap::<_, usize>::new();
    for write in writes.iter() {
        *counts.entry(write.to_string()).or_default() += 1;
    }
    let shown: String = counts
        .iter()
        .take(20)
        .map(|(write, count)| format!("\n  {count} x {write}"))
        .collect();
    Error::NotQuiet {
        who: who.into(),
        writes: format!("{} writes{shown}", writes.len()),
        explanation: String::new(),
    }
}

/// The log for many who follow it, parsed once.
pub(crate) struct AuditTail {
    reader: AuditReader,
    writes: Vec<Write>,
}

impl AuditTail {
    /// Every write so far, oldest first.
    pub(crate) fn writes(&mut self) -> Result<&[Write]> {
        self.writes.extend(self.reader.read("")?);
        Ok(&self.writes)
    }
}

/// Reads on from where it stopped.
struct AuditReader {
    path: PathBuf,
    offset: u64,
}

impl AuditReader {
    fn read_by(&mut self, who: &str) -> Result<Vec<Write>> {
        let mut writes = self.read(who)?;
        writes.retain(|write| write.is_by(who) && !write.is_lease());
        Ok(writes)
    }

    /// Parses only the lines that hold `text`, and leaves a line that is still being written for
    /// the next call.
    fn read(&mut self, text: &str) -> Result<Vec<Write>> {
        let mut bytes = Vec::new();
        File::open(&self.path)
            .and_then(|mut file| {
                file.seek(SeekFrom::Start(self.offset))
                    .and_then(|_| file.read_to_end(&mut bytes))
            })
            .cannot("read", &self.path)?;
        let last_newline = bytes.iter().rposition(|byte| *byte == b'\n');
        bytes.truncate(last_newline.map_or(0, |end| end + 1));
        self.offset += bytes.len() as u64;
        let parse = |line| {
            serde_json::from_str::<AuditEvent>(line)
                .map(Write::from)
                .map_err(std::io::Error::from)
        };
        let lines = String::from_utf8_lossy(&bytes);
        lines
            .lines()
            .filter(|line| line.contains(text))
            .map(parse)
            .collect::<Result<_, _>>()
            .cannot("parse", &self.path)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AuditEvent {
    verb: String,
    user: User,
    user_agent: String,
    object_ref: ObjectRef,
    response_status: Response,
    request_received_timestamp: jiff::Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    api_version: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    code: u16,
}

impl From<AuditEvent> for Write {
    fn from(event: AuditEvent) -> Self {
        let object = event.object_ref;
        Self {
            api_version: slashed(&object.api_group, &object.api_version),
            user: event.user.username,
            user_agent: event.user_agent,
            verb: event.verb,
            group: object.api_group,
            resource: object.resource,
            subresource: object.subresource,
            namespace: object.namespace,
            name: object.name,
            code: event.response_status.code,
            received: event.request_received_timestamp.into(),
        }
    }
}
