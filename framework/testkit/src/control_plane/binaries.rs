//! Finds the control plane's programs, and fetches or compiles them on first use.

use std::{
    env,
    fs::{self, File},
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::Client;

use super::compile::compiled;
use crate::{
    error::{Error, IoContext, Result, with_causes},
    folder, tls,
};

pub(super) const OVERRIDE: &str = "SEAWORTHY_K8S_BIN";
const VERSION: &str = "SEAWORTHY_K8S_VERSION";
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 3;
/// Several times the largest package.
const MAX_BYTES: u64 = 1 << 30;

/// Programs in a conda-forge package for Linux on x86-64, pinned by its digest.
#[derive(Debug)]
pub struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

struct Release {
    version: &'static str,
    packages: [Package; 3],
}

const SERVERS: &[&str] = &[
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};

/// The default comes first.
static RELEASES: [Release; 2] = [
    Release {
        version: "1.34.3",
        packages: [
            Package {
                file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
                sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
                programs: SERVERS,
            },
            Package {
                file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
                sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
                programs: &["kubectl"],
            },
            ETCD,
        ],
    },
    Release {
        version: "1.31.4",
        packages: [
            Package {
                file: "kubernetes-server-1.31.4-h6d84b8b_0.conda",
                sha256: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
                programs: SERVERS,
            },
            Package {
                file: "kubernetes-client-1.31.4-h6d84b8b_0.conda",
                sha256: "88cc0f8eec6115f9139d5d30ebad3f3e1c67480bb327ace3e45e1853258b5a56",
                programs: &["kubectl"],
            },
            ETCD,
        ],
    },
];

/// The minor versions that Go compiles, each with the patch that has been tried.
const COMPILED: [(u32, u32); 3] = [(35, 12), (36, 8), (37, 3)];

/// Where the programs of a version come from.
enum Source {
    CondaForge(&'static Release),
    Go { minor: u32, patch: u32 },
}

/// Returns the folder that holds etcd, kubectl and the Kubernetes servers, after fetching or
/// compiling them if need be.
///
/// Starting a cluster calls this. Call it beforehand to keep that out of a test's time.
/// `SEAWORTHY_K8S_VERSION` is `1.34`, the default, or `1.31`, which are fetched; or `1.35`, `1.36`,
/// `1.37` or a full version such as `1.36.2`, which need Go. `SEAWORTHY_K8S_BIN` names a folder to
/// use instead of the user's cache.
pub async fn fetch_binaries() -> Result<PathBuf> {
    let source = source(&env::var_os(VERSION).unwrap_or_default().to_string_lossy())?;
    if let Some(dir) = env::var_os(OVERRIDE).filter(|dir| !dir.is_empty()) {
        let dir = std::path::absolute(&dir).cannot("open", &dir)?;
        for package in &RELEASES[0].packages {
            if let Some(name) = package.missing_from(&dir) {
                let problem = format!("{OVERRIDE} names {}, which has no {name}", dir.display());
                return Err(Error::Binaries(problem));
            }
        }
        return Ok(dir);
    }
    let programs = "etcd, kubectl and the Kubernetes servers";
    match source {
        Source::CondaForge(Release { version, packages }) => {
            let name = format!("kubernetes-{version}-etcd-3.4.16");
            cached(&name, packages, programs).await
        }
        Source::Go { minor, patch } => compiled(minor, patch, &cache_dir(programs)?).await,
    }
}

fn cache_dir(programs: &str) -> Result<PathBuf> {
    let cache = dirs::cache_dir().ok_or_else(|| {
        Error::Binaries(format!(
            "this user has no cache folder: set {OVERRIDE} to a folder with {programs}"
        ))
    })?;
    Ok(cache.join("seaworthy"))
}

/// The folder `name` of the user's cache, with the programs of `packages` in it.
async fn cached(name: &str, packages: &[Package], programs: &str) -> Result<PathBuf> {
    let advice = format!("set {OVERRIDE} to a folder with {programs}");
    if (env::consts::OS, env::consts::ARCH) != ("linux", "x86_64") {
        return Err(Error::Binaries(format!(
            "programs are fetched only for Linux on x86-64: {advice}"
        )));
    }
    let cache = cache_dir(programs)?;
    let dir = cache.join(name);
    let is_missing = |package: &Package| package.missing_from(&dir).is_some();
    if !packages.iter().any(is_missing) {
        return Ok(dir);
    }

    fs::create_dir_all(&dir).cannot("create the folder", &dir)?;
    let _lock = lock(&dir.join(".lock")).await?;
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(cache));
    let base = channel.platform_url(Subdir::Linux64);

    let client = tls::http_client()
        .connect_timeout(DOWNLOAD_TIMEOUT)
        .read_timeout(DOWNLOAD_TIMEOUT)
        .build();
    let client = client.map_err(|error| {
        let cause = with_causes(&error);
        Error::Binaries(format!("cannot download ({cause}): {advice}"))
    })?;
    for package in packages.iter().filter(|package| is_missing(package)) {
        let fetched = package.install(&client, base.as_str(), &dir).await;
        fetched.map_err(|error| Error::Binaries(format!("{error}\nTry again, or {advice}")))?;
    }
    Ok(dir)
}

fn source(wanted: &str) -> Result<Source> {
    let version = wanted.trim_start_matches('v');
    let prefix = format!("{version}.");
    let is_wanted = |release: &&Release| {
        wanted.is_empty() || format!("{}.", release.version).starts_with(&prefix)
    };
    if let Some(release) = RELEASES.iter().find(is_wanted) {
        return Ok(Source::CondaForge(release));
    }
    let numbers: Option<Vec<u32>> = version.split('.').map(|part| part.parse().ok()).collect();
    let found = match numbers.as_deref() {
        Some(&[1, minor]) => COMPILED.into_iter().find(|(known, _)| *known == minor),
        Some(&[1, minor, patch]) if minor >= 31 => Some((minor, patch)),
        _ => None,
    };
    let (minor, patch) = found.ok_or_else(|| {
        let compiled = COMPILED.map(|(minor, _)| format!("1.{minor}")).join(", ");
        Error::Binaries(format!(
            "{VERSION} is {wanted:?}: it must be 1.31, 1.34, {compiled}, or a full version from \
             1.31.0 on, such as 1.36.2"
        ))
    })?;
    Ok(Source::Go { minor, patch })
}

pub(super) async fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).cannot("create", path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(fs::TryLockError::WouldBlock) => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            Err(fs::TryLockError::Error(error)) => return Err(error).cannot("lock", path),
        }
    }
}

impl Package {
    /// The package of this file name and SHA-256, of which `programs` are wanted.
    pub const fn new(
        file: &'static str,
        sha256: &'static str,
        programs: &'static [&'static str],
    ) -> Self {
        Self {
            file,
            sha256,
            programs,
        }
    }

    /// Returns a folder that holds the programs: `SEAWORTHY_K8S_BIN` if that has them, or else one
    /// in the user's cache, to which they are fetched on first use.
    pub async fn fetch(&self) -> Result<PathBuf> {
        let given = env::var_os(OVERRIDE).and_then(|dir| std::path::absolute(dir).ok());
        if let Some(dir) = given
            && self.missing_from(&dir).is_none()
        {
            return Ok(dir);
        }
        let programs = self.programs.join(" and ");
        cached(self.file, std::slice::from_ref(self), &programs).await
    }

    fn missing_from(&self, dir: &Path) -> Option<&'static str> {
        self.programs
            .iter()
            .copied()
            .find(|program| !dir.join(program).is_file())
    }

    /// A program appears in `dir` whole and verified, or not at all.
    async fn install(&self, client: &Client, base: &str, dir: &Path) -> Result {
        let partial = dir.join(".partial");
        folder::remove(&partial)?;
        folder::private_dir(&partial)?;
        let url = format!("{base}{}", self.file);
        let archive = partial.join(self.file);
        let failed = |cause: String| Error::Binaries(format!("cannot fetch {url}: {cause}"));

        for attempt in 1..=ATTEMPTS {
            match self.download(client, &url, &archive).await {
                Ok(()) => break,
                Err(error) if attempt == ATTEMPTS => return Err(failed(with_causes(&*error))),
                Err(_) => tokio::time::sleep(Duration::from_secs(attempt.into())).await,
            }
        }
        let found = folder::digest(&archive)?;
        if found != self.sha256 {
            let cause = format!("its SHA-256 is {found}, not {}", self.sha256);
            return Err(failed(cause));
        }

        let unpacked = partial.join("unpacked");
        let into = unpacked.clone();
        tokio::task::spawn_blocking(move || {
            rattler_package_streaming::fs::extract(&archive, &into)
        })
        .await
        .map_err(|error| failed(error.to_string()))?
        .map_err(|error| failed(with_causes(&error)))?;
        for program in self.programs {
            fs::rename(unpacked.join("bin").join(program), dir.join(program))
                .cannot("install", dir.join(program))?;
        }
        folder::remove(&partial)
    }

    async fn download(&self, client: &Client, url: &str, to: &Path) -> Result<(), tls::BoxError> {
        let mut response = client.get(url).send().await?.error_for_status()?;
        if !std::io::stderr().is_terminal() {
            eprintln!("Fetching {}", self.file);
        }
        let bar = ProgressBar::new(response.content_length().unwrap_or(0))
            .with_style(ProgressStyle::with_template(
                "Fetching {msg} {bar:20} {bytes}/{total_bytes}",
            )?)
            .with_message(self.file);
        let mut file = File::create(to)?;
        while let Some(chunk) = response.chunk().await? {
            bar.inc(chunk.len() as u64);
            if bar.position() > MAX_BYTES {
                return Err("the reply is far larger than the package".into());
            }
            file.write_all(&chunk)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn a_version_is_chosen_by_its_first_numbers() {
        for (wanted, expected) in [
            ("", "fetched 1.34.3"),
            ("1.31", "fetched 1.31.4"),
            ("v1.31.4", "fetched 1.31.4"),
            ("1.31.0", "compiled 1.31.0"),
            ("1.35", "compiled 1.35.12"),
            ("1.36", "compiled 1.36.8"),
            ("1.3", "refused"),
            ("1.30.1", "refused"),
        ] {
            let chosen = match source(wanted) {
                Ok(Source::CondaForge(release)) => format!("fetched {}", release.version),
                Ok(Source::Go { minor, patch }) => format!("compiled 1.{minor}.{patch}"),
                Err(_) => "refused".to_owned(),
            };
            assert_eq!(chosen, expected);
        }
    }

    #[tokio::test]
    async fn a_package_with_another_digest_is_not_installed() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nother")
                .await
                .unwrap();
        });
        let dir = tempfile::tempdir().unwrap();
        let client = tls::http_client().no_proxy().build().unwrap();
        let error = RELEASES[0].packages[1]
            .install(&client, &base, dir.path())
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("SHA-256") && error.contains("kubernetes-client"),
            "{error}"
        );
        assert_eq!(
            RELEASES[0].packages[1].missing_from(dir.path()),
            Some("kubectl")
        );
    }
}
