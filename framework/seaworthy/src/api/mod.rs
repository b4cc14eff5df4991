//! The vocabulary of every other layer: objects and their keys, the declarations of what an
//! operator touches, the marks that it stores on children, and the ways in which a call or a pass
//! fails. Nothing here does I/O.
//!
//! It imports no other layer.

mod access;
mod bounds;
mod cause;
mod digest;
pub(crate) mod error;
mod from_json;
mod install;
mod json;
pub(crate) mod marks;
mod object;
mod packed;
mod projection;
mod raw;
pub mod selector;
mod served;
mod stop;
pub(crate) mod text;

pub use self::access::{Access, Scope};
pub(crate) use self::access::{Namespace, Role};
pub use self::bounds::storable;
pub(crate) use self::bounds::{Defined, Name};
pub use self::digest::digest;
pub use self::error::Error;
pub use self::from_json::from_json;
pub(crate) use self::install::Install;
pub(crate) use self::json::{decode, drop_nulls, encode, encode_object};
pub(crate) use self::object::Kind;
pub use self::object::{Object, ObjectKey, View};
pub(crate) use self::packed::{Dictionaries, Dictionary, Packed};
pub(crate) use self::projection::{AnyView, Projection};
pub(crate) use self::raw::Raw;
pub(crate) use self::served::{NamespaceList, ServedNamespaces};
pub(crate) use self::stop::{Class, PANICKED, PAUSED, REFUSED};
pub use self::stop::{Result, Stop};
