//! Runs the planner and Karpenter's scheduler on a workload, each time in a new process.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::child::{self, Measurement};
use crate::input;
use crate::workloads::Workload;

pub(crate) struct Runner {
    program: PathBuf,
    /// For the inputs.
    folder: PathBuf,
    karpenter: Option<PathBuf>,
}

/// A workload that has been written to a file.
pub(crate) struct Case {
    path: PathBuf,
    pods: usize,
}

impl Runner {
    pub(crate) fn new() -> Result<Self> {
        let program = std::env::current_exe()?;
        let folder = PathBuf::from("planner-inputs");
        std::fs::create_dir_all(&folder).with_context(|| format!("making {}", folder.display()))?;
        Ok(Self {
            program,
            folder,
            karpenter: std::env::var_os("KARPENTER_PLAN").map(PathBuf::from),
        })
    }

    pub(crate) fn write(&self, name: &str, workload: &Workload) -> Result<Case> {
        eprintln!("{name}");
        let stem = name
            .to_lowercase()
            .replace(' ', "-")
            .replace([',', ':', '\''], "");
        let path = self.folder.join(format!("{stem}.json"));
        let file = File::create(&path).with_context(|| format!("writing {}", path.display()))?;
        input::write(workload, BufWriter::new(file))?;
        Ok(Case {
            path,
            pods: workload
                .services
                .iter()
                .map(|service| service.replicas)
                .sum(),
        })
    }

    pub(crate) fn seaworthy(&self, case: &Case) -> Result<Measurement> {
        measure(Command::new(&self.program).arg(child::FLAG), case)
    }

    /// `None` without Karpenter's program.
    pub(crate) fn karpenter(&self, case: &Case, runs: usize) -> Result<Option<Vec<Measurement>>> {
        let run = |program| {
            (0..runs)
                .map(|_| measure(&mut Command::new(program), case))
                .collect()
        };
        self.karpenter.as_ref().map(run).transpose()
    }
}

fn measure(command: &mut Command, case: &Case) -> Result<Measurement> {
    let output = command.arg(&case.path).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("running {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    let measurement: Measurement = serde_json::from_slice(&output.stdout)?;
    ensure!(
        measurement.placed == case.pods,
        "{command:?} placed {} of {} pods",
        measurement.placed,
        case.pods
    );
    Ok(measurement)
}
