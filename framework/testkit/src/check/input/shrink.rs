//! The sequences that are a little simpler than one that failed.

use super::sequence::{Action, Disturbance, Sequence};

/// The boldest come first. The last step is the one that failed, and `crashes` the most that any
/// step had.
pub(crate) fn simpler(failed: &Sequence, crashes: usize) -> Vec<Sequence> {
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Sequence)| {
        let mut sequence = failed.clone();
        change(&mut sequence);
        if sequence != *failed && !all.contains(&sequence) {
            all.push(sequence);
        }
    };
    let last = failed.steps.len() - 1;
    let between = 1..last.max(1);
    add(&|sequence| drop(sequence.steps.drain(between.clone())));
    for index in between.clone() {
        add(&|sequence| {
            sequence.steps.remove(index);
        });
    }
    if last > 1
        && let Action::Change(edit) = &failed.steps[1].action
    {
        add(&|sequence| {
            sequence.steps.remove(1);
            sequence.start.push(edit.clone());
        });
    }
    for index in 0..failed.start.len() {
        add(&|sequence| {
            sequence.start.remove(index);
        });
    }
    for (index, step) in failed.steps.iter().enumerate() {
        add(&|sequence| sequence.steps[index].disturbance = None);
        let plainer = match &step.action {
            Action::LoseNode(Some(edit)) => {
                vec![Action::Change(edit.clone()), Action::LoseNode(None)]
            }
            _ => Vec::new(),
        };
        for action in plainer {
            add(&|sequence| sequence.steps[index].action = action.clone());
        }
    }
    for (index, step) in failed.steps.iter().enumerate() {
        if step.disturbance == Some(Disturbance::Crash(None)) {
            for write in 0..crashes {
                let once = Some(Disturbance::Crash(Some(write)));
                add(&|sequence| sequence.steps[index].disturbance = once);
            }
        }
    }
    all
}
