//! Compiles a control plane with Go, for a version that conda-forge does not have.
//!
//! Go fetches the source through its module proxy, and checks it against its checksum database.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::process::Command;

use super::binaries::{OVERRIDE, lock};
use crate::{
    error::{Error, IoContext, Result},
    folder,
    process::{self, Process},
};

/// The names to which the one program answers.
const PROGRAMS: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
];
const MODULE: &str = "module control-plane\n";
/// The servers and kubectl learn their version only from these packages' variables.
const VERSION_PACKAGES: [&str; 2] = [
    "k8s.io/component-base/version",
    "k8s.io/client-go/pkg/version",
];

/// The folder in `cache` with the programs of Kubernetes 1.`minor`.`patch`. It appears whole or not
/// at all.
pub(super) async fn compiled(minor: u32, patch: u32, cache: &Path) -> Result<PathBuf> {
    let name = format!("kubernetes-1.{minor}.{patch}-go");
    let dir = cache.join(&name);
    let is_whole = || PROGRAMS.iter().all(|program| dir.join(program).is_file());
    if is_whole() {
        return Ok(dir);
    }
    let build = Build {
        minor,
        patch,
        dir: cache.join(format!("{name}.partial")),
        log: cache.join(format!("{name}.log")),
    };
    fs::create_dir_all(cache).cannot("create the folder", cache)?;
    let progress = Progress::new(build.version());
    let lock_file = cache.join(format!("{name}.lock"));
    let locking = lock(&lock_file);
    tokio::pin!(locking);
    let _lock = match tokio::time::timeout(Duration::from_secs(1), &mut locking).await {
        Ok(locked) => locked?,
        Err(_) => {
            progress.step("waiting for another process that compiles it");
            locking.await?
        }
    };
    if is_whole() {
        return Ok(dir);
    }

    let built = build.run(&progress).await.and_then(|programs| {
        folder::remove(&dir)?;
        fs::rename(programs, &dir).cannot("install", &dir)?;
        folder::remove(&build.log)
    });
    folder::remove(&build.dir)?;
    built.map(|()| dir)
}

struct Build {
    minor: u32,
    patch: u32,
    /// Holds the module, Go's temporary files and the result.
    dir: PathBuf,
    log: PathBuf,
}

impl Build {
    fn version(&self) -> String {
        format!("1.{}.{}", self.minor, self.patch)
    }

    /// Returns the folder with the programs.
    async fn run(&self, progress: &Progress) -> Result<PathBuf> {
        folder::remove(&self.dir)?;
        folder::remove(&self.log)?;
        let programs = self.dir.join("bin");
        fs::create_dir_all(&programs).cannot("create the folder", &programs)?;
        folder::private_dir(&self.dir.join("tmp"))?;
        self.write("programs.go", include_str!("programs.go"))?;
        self.write("go.mod", MODULE)?;

        // Before any progress is shown, so that a lack of Go is all that is said.
        self.go("be run to compile", &["version"]).await?;
        progress.step("fetching its source");
        let kubernetes = self.module_file().await?;
        self.write("go.mod", &self.own_module_file(&kubernetes).await?)?;
        self.go("fetch the source of", &["mod", "tidy"]).await?;

        progress.step("compiling, once, which takes about 20 minutes of processor time");
        let flags = self.linker_flags();
        // Without debug information it takes less time and less of Go's cache.
        let mut arguments = vec!["build", "-buildvcs=false", "-gcflags=all=-dwarf=false"];
        arguments.extend(["-mod=mod", "-ldflags", &flags, "-o", "bin/etcd", "."]);
        self.go("compile", &arguments).await?;
        for name in PROGRAMS.iter().filter(|name| **name != "etcd") {
            let path = programs.join(name);
            fs::hard_link(programs.join("etcd"), &path).cannot("create", &path)?;
        }
        Ok(programs)
    }

    /// The `go.mod` of this version of Kubernetes.
    async fn module_file(&self) -> Result<String> {
        let module = format!("k8s.io/kubernetes@v{}", self.version());
        let arguments = ["list", "-m", "-mod=mod", "-f", "{{.GoMod}}", &module];
        let path = self.go("find a release of", &arguments).await?;
        fs::read_to_string(path.trim()).cannot("read the go.mod of Kubernetes at", path.trim())
    }

    /// Kubernetes takes its staging modules from folders that a download lacks, so each is replaced
    /// by the release that was made with it.
    async fn own_module_file(&self, kubernetes: &str) -> Result<String> {
        let mut lines = kubernetes.lines();
        let needed = lines.find_map(|line| line.strip_prefix("go "));
        let header = match needed {
            Some(needed) => self.check_go(needed.trim()).await?,
            None => MODULE.to_owned(),
        };
        let mut text = format!("{header}require k8s.io/kubernetes v{}\n", self.version());
        for line in kubernetes.lines() {
            if let Some((module, _)) = line.split_once(" => ./staging/") {
                let module = module.trim().trim_start_matches("replace ");
                text += &format!(
                    "replace {module} => {module} v0.{}.{}\n",
                    self.minor, self.patch
                );
            }
        }
        Ok(text)
    }

    /// Returns the first lines of a `go.mod` that asks for the Go version `needed`. Where
    /// `GOTOOLCHAIN` allows it, those make an older Go fetch that version.
    async fn check_go(&self, needed: &str) -> Result<String> {
        let header = format!("{MODULE}go {needed}\n");
        self.write("go.mod", &header)?;
        let found = self.go("get a Go for", &["env", "GOVERSION"]).await?;
        let found = found.trim().trim_start_matches("go");
        // A development build has no number, and is given a try.
        if !numbers(found).is_empty() && numbers(found) < numbers(needed) {
            return Err(Error::Binaries(format!(
                "Kubernetes {} needs Go {needed} or newer, and the `go` on PATH is {found}: \
                 install a newer Go, or set GOTOOLCHAIN=auto",
                self.version()
            )));
        }
        Ok(header)
    }

    fn linker_flags(&self) -> String {
        let version = self.version();
        let minor = self.minor;
        let stamps = VERSION_PACKAGES.map(|package| {
            format!(
                "-X {package}.gitVersion=v{version} -X {package}.gitMajor=1 -X {package}.gitMinor={minor}"
            )
        });
        format!("-s -w {}", stamps.join(" "))
    }

    fn write(&self, name: &str, text: &str) -> Result {
        let path = self.dir.join(name);
        fs::write(&path, text).cannot("write", &path)
    }

    /// Runs Go, to do `what` to Kubernetes, and returns what it prints.
    async fn go(&self, what: &str, arguments: &[&str]) -> Result<String> {
        let output = self.dir.join("output");
        let mut command = Command::new("go");
        command
            .args(arguments)
            .current_dir(&self.dir)
            .env("CGO_ENABLED", "0")
            .env("GOWORK", "off")
            .env("GOTMPDIR", self.dir.join("tmp"))
            .env_remove("GOOS")
            .env_remove("GOARCH")
            .stdout(File::create(&output).cannot("create", &output)?)
            .stderr(process::append_to(&self.log)?);
        let version = self.version();
        let mut go = Process::spawn(&mut command).map_err(|error| {
            Error::Binaries(format!(
                "Kubernetes {version} is compiled with Go ({error}): install Go, or set {OVERRIDE} \
                 to a folder with etcd, kubectl and the Kubernetes servers"
            ))
        })?;
        if !go.wait().await?.success() {
            return Err(Error::Binaries(format!(
                "Go cannot {what} Kubernetes {version}. {} ends with:\n{}",
                self.log.display(),
                process::tail(&self.log)
            )));
        }
        fs::read_to_string(&output).cannot("read", &output)
    }
}

/// The numbers at the start of a version such as `1.26.8` or `1.27rc1`.
fn numbers(version: &str) -> Vec<u32> {
    let parts = version.split(|character: char| !character.is_ascii_digit());
    parts.map_while(|part| part.parse().ok()).collect()
}

/// One line on a terminal, and a line for each step elsewhere.
struct Progress {
    version: String,
    line: ProgressBar,
}

impl Progress {
    fn new(version: String) -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed_precise})");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        let line = ProgressBar::new_spinner().with_style(style);
        Self { version, line }
    }

    fn step(&self, step: &str) {
        let message = format!("Kubernetes {}: {step}", self.version);
        if io::stderr().is_terminal() {
            self.line.set_message(message);
            self.line.enable_steady_tick(Duration::from_millis(250));
        } else {
            // A test harness would hold `eprintln!` back until the test has ended.
            let _ = writeln!(io::stderr(), "{message}");
        }
    }
}
