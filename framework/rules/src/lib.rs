//! Readiness rules for custom kinds, in the form of Flux's `healthCheckExprs`.
//!
//! The CEL interpreter is in this crate alone, so an operator that does not depend on it neither
//! builds nor loads one. `docs/readiness-spec.md` specifies the rules.
//!
//! ```
//! use seaworthy_readiness::{Gate, Policy};
//! use seaworthy_rules::Rules;
//!
//! let rules = Rules::shipped().with_yaml("rules.yaml", "
//! - apiVersion: example.com/v1
//!   kind: Database
//!   current: status.mode == 'primary'
//! ")?;
//! let gate = Gate::current(Policy::default()).with_rules(rules.clone());
//! # Ok::<(), seaworthy_rules::Error>(())
//! ```

mod cost;
mod expression;
mod rule;

use std::sync::{Arc, LazyLock};

use seaworthy_readiness::{RuleOutcome, RuleSet};
use serde_json::Value;

#[doc(hidden)]
pub use self::cost::check as check_cost;
use self::rule::Rule;

/// The rules of [`Rules::shipped`], as YAML.
const SHIPPED: &str = include_str!("../shipped.yaml");

/// A test checks that they can be read. Each is compiled when its kind is first seen.
static SHIPPED_RULES: LazyLock<Vec<Arc<Rule>>> =
    LazyLock::new(|| rule::read(SHIPPED).unwrap_or_default());

/// A set of rules. The default has none. It is cheap to clone, so read it once.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    own: Vec<Arc<Rule>>,
    has_shipped: bool,
}

/// A text does not hold valid rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct Error {
    name: String,
    problem: String,
}

impl Rules {
    /// The rules that come with this crate, for the kinds that most charts hold.
    pub fn shipped() -> Self {
        Self {
            own: Vec::new(),
            has_shipped: true,
        }
    }

    /// Adds the rules in `text`, which come before the shipped ones. `name` stands for it in errors.
    ///
    /// It holds a list of rules, or an object with that list in `healthCheckExprs` or in
    /// `spec.healthCheckExprs`, such as a Kustomization.
    pub fn with_yaml(mut self, name: &str, text: &str) -> Result<Self, Error> {
        let error = |problem| Error {
            name: name.to_owned(),
            problem,
        };
        for rule in rule::read(text).map_err(error)? {
            rule.check()
                .map_err(|problem| error(format!("{rule}: {problem}")))?;
            match self.own.iter().find(|known| known.is_for_same_kind(&rule)) {
                Some(known) if known.has_same_expressions(&rule) => {}
                Some(_) => return Err(error(format!("{rule}: its kind already has another rule"))),
                None => self.own.push(rule),
            }
        }
        Ok(self)
    }
}

impl RuleSet for Rules {
    fn evaluate(&self, object: &Value) -> Option<RuleOutcome> {
        if let Some(rule) = closest(&self.own, object) {
            return Some(rule.evaluate(object));
        }
        // Only a custom kind's group has a dot.
        if !self.has_shipped || !object["apiVersion"].as_str()?.contains('.') {
            return None;
        }
        // A version of the kind that a shipped rule cannot read is left to the general rules.
        let outcome = closest(&SHIPPED_RULES, object)?.evaluate(object);
        (!matches!(outcome, RuleOutcome::Error(_))).then_some(outcome)
    }
}

fn closest<'a>(rules: &'a [Arc<Rule>], object: &Value) -> Option<&'a Rule> {
    let api_version = object["apiVersion"].as_str()?;
    let kind = object["kind"].as_str()?;
    let matches = rules
        .iter()
        .filter_map(|rule| Some((rule.closeness(api_version, kind)?, rule)));
    matches
        .max_by_key(|(closeness, _)| *closeness)
        .map(|(_, rule)| &**rule)
}
