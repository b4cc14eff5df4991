//! Evaluates a DeviceClass's CEL selectors on the devices of a slice.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::objects::Opaque;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value, extensions};
use seaworthy_quantity::Quantity;
use semver::Version;
use serde::Deserialize;

use super::views::{Attribute, Device, SliceSpec};

/// The API server's limit.
const MAX_BYTES: usize = 10 << 10;
const MAX_DEPTH: u16 = 32;
const MAX_ITERATIONS: u64 = 10_000;
/// How many domains that a device lacks one expression may look into.
const MAX_ABSENT_DOMAINS: usize = 16;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib().with_optional_support(true);
    // A function that could not be declared is reported by the selector that calls it.
    for extension in [extensions::bindings, extensions::sets, extensions::strings] {
        let _ = environment.add_extension(extension);
    }
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

/// A class's selectors, all of which a device must meet.
#[derive(Deserialize)]
#[serde(from = "Vec<WireSelector>")]
pub(super) struct Selectors {
    text: String,
    parsed: Result<Vec<IdedExpr>, String>,
}

#[derive(Deserialize)]
struct WireSelector {
    cel: WireCel,
}

#[derive(Deserialize)]
struct WireCel {
    expression: String,
}

/// What selectors make of one slice.
pub(super) struct Selection {
    /// For each device, whether it is selected. One that they fail on is not.
    pub devices: Vec<bool>,
    pub failure: Option<String>,
}

impl Selectors {
    /// It differs between selectors that differ.
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Why they can select no device at all.
    pub(super) fn problem(&self) -> Option<String> {
        self.parsed.as_ref().err().cloned()
    }

    pub(super) fn select(&self, slice: &SliceSpec) -> Selection {
        let mut context = with_functions();
        let mut failure = None;
        let mut is_selected = |device: &Device| {
            let Ok(expressions) = &self.parsed else {
                return false;
            };
            expressions.iter().all(|expression| {
                holds(expression, &slice.driver, device, &mut context).unwrap_or_else(|cause| {
                    failure.get_or_insert(format!("on the device {}, {cause}", device.name));
                    false
                })
            })
        };
        let devices = slice.devices.iter().map(&mut is_selected).collect();
        Selection { devices, failure }
    }
}

impl From<Vec<WireSelector>> for Selectors {
    fn from(wire: Vec<WireSelector>) -> Self {
        let sources = Vec::from_iter(wire.into_iter().map(|selector| selector.cel.expression));
        Self {
            text: format!("{sources:?}"),
            parsed: sources.iter().map(|source| parse(source)).collect(),
        }
    }
}

impl Default for Selectors {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl PartialEq for Selectors {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.trim().is_empty() || source.len() > MAX_BYTES {
        return Err(format!("an expression has from 1 to {MAX_BYTES} bytes"));
    }
    let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH);
    let parsed = parser.parse(source).map_err(|errors| {
        let first = errors.errors.first();
        first.map_or_else(|| errors.to_string(), |error| error.msg.clone())
    })?;
    seaworthy_rules::check_cost(&parsed)?;
    Ok(parsed)
}

/// In Kubernetes, a domain that the device lacks is an empty map. So a key that is missed is added
/// as one. If it was no domain, it is missed again.
fn holds(
    expression: &IdedExpr,
    driver: &str,
    device: &Device,
    context: &mut Context,
) -> Result<bool, String> {
    let mut absent = Vec::new();
    loop {
        context.add_variable_from_value("device", variable(driver, device, &absent));
        match context.resolve(expression) {
            Ok(Value::Bool(holds)) => return Ok(holds),
            Ok(_) => return Err("an expression is neither true nor false".into()),
            Err(ExecutionError::NoSuchKey(key))
                if absent.len() < MAX_ABSENT_DOMAINS && !absent.contains(&key.to_string()) =>
            {
                absent.push(key.to_string());
            }
            Err(error) => return Err(format!("an expression fails ({error})")),
        }
    }
}

/// The value of `device` in an expression.
fn variable(driver: &str, device: &Device, absent: &[String]) -> Value {
    let by_domain = |values: Vec<(&String, Value)>| {
        let empty = absent.iter().map(|domain| (domain.clone(), HashMap::new()));
        let mut domains: HashMap<_, _> = empty.collect();
        for (name, value) in values {
            let (domain, id) = name.split_once('/').unwrap_or((driver, name));
            let domain = domains.entry(domain.to_owned()).or_default();
            domain.insert(id.to_owned(), value);
        }
        Value::from(domains)
    };
    let attributes = device.attributes.iter();
    let attributes = attributes.filter_map(|(name, value)| Some((name, attribute(value)?)));
    let capacity = device.capacity.iter();
    let capacity = capacity.map(|(name, amount)| (name, Ordered::Quantity(amount.value).value()));
    let is_shared = Value::Bool(device.allow_multiple_allocations);
    Value::from(HashMap::from([
        ("driver", Value::from(driver.to_owned())),
        ("attributes", by_domain(attributes.collect())),
        ("capacity", by_domain(capacity.collect())),
        ("allowMultipleAllocations", is_shared),
    ]))
}

fn attribute(attribute: &Attribute) -> Option<Value> {
    let version = || Ordered::version(attribute.version.as_ref()?).map(Ordered::value);
    (attribute.int.map(Value::Int))
        .or(attribute.bool.map(Value::Bool))
        .or(attribute.string.clone().map(Value::from))
        .or_else(version)
}

/// The two types that Kubernetes adds to CEL for devices.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ordered {
    Quantity(Quantity),
    Version(Version),
}

impl Opaque for Ordered {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Version(_) => "kubernetes.Semver",
        }
    }
}

impl Ordered {
    fn version(text: &str) -> Option<Self> {
        let mut version: Version = text.parse().ok()?;
        version.build = semver::BuildMetadata::EMPTY;
        Some(Self::Version(version))
    }

    fn value(self) -> Value {
        Value::Opaque(Arc::new(self))
    }

    fn of(value: &Value) -> Option<&Self> {
        match value {
            Value::Opaque(opaque) => opaque.downcast_ref(),
            _ => None,
        }
    }
}

type Parser = fn(&str) -> Option<Ordered>;
type Comparison = fn(Ordering) -> Value;

/// A context with the functions that make, compare and read quantities and versions.
fn with_functions() -> Context<'static, 'static> {
    let mut context = Context::with_env(ENVIRONMENT.clone());
    let result = |name: &str, value: Option<Value>| {
        value.ok_or_else(|| ExecutionError::function_error(name, "it does not take this value"))
    };
    let makers: [(_, Parser); 2] = [
        ("quantity", |text| text.parse().ok().map(Ordered::Quantity)),
        ("semver", Ordered::version),
    ];
    for (name, make) in makers {
        let function = move |text: Arc<String>| result(name, make(&text).map(Ordered::value));
        let _ = context.add_function(name, function);
    }
    let comparisons: [(_, Comparison); 3] = [
        ("compareTo", |order| Value::Int(order as i64)),
        ("isGreaterThan", |order| Value::Bool(order.is_gt())),
        ("isLessThan", |order| Value::Bool(order.is_lt())),
    ];
    for (name, answer) in comparisons {
        let function = move |This(left): This<Value>, right: Value| {
            let both = Ordered::of(&left).zip(Ordered::of(&right));
            result(name, both.map(|(left, right)| answer(left.cmp(right))))
        };
        let _ = context.add_function(name, function);
    }
    for name in ["asInteger", "major", "minor", "patch"] {
        let function = move |This(value): This<Value>| {
            let number = match (name, Ordered::of(&value)) {
                ("asInteger", Some(Ordered::Quantity(amount))) => amount.whole().try_into().ok(),
                ("major", Some(Ordered::Version(version))) => version.major.try_into().ok(),
                ("minor", Some(Ordered::Version(version))) => version.minor.try_into().ok(),
                ("patch", Some(Ordered::Version(version))) => version.patch.try_into().ok(),
                _ => None,
            };
            result(name, number.map(Value::Int))
        };
        let _ = context.add_function(name, function);
    }
    context
}
