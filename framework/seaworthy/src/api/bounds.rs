//! Bounds that exist for their message, which the compiler prints when one is not met.

use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::Serialize;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a custom resource that this operator defines",
    note = "for a kind of your own, put #[seaworthy::resource(..., kind = \"Shop\")] on `ShopSpec`, \
            and write `type Resource = Shop`",
    note = "for another's kind, such as Node, use `Controller::without_status`"
)]
pub trait Defined: CustomResourceExt {}

#[diagnostic::do_not_recommend]
impl<K: CustomResourceExt> Defined for K {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a namespace or a name",
    note = "a key is `(\"namespace\", \"name\")`: for an object's own, write \
            `object.namespace().unwrap_or_default()`, or take the whole key with `ObjectKey::of(object)`"
)]
pub trait Name: AsRef<str> {}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str>> Name for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of a custom resource",
    label = "put #[seaworthy::schema] on each type of your own in it",
    note = "a type of another crate needs `Serialize`, `Deserialize` and `JsonSchema`"
)]
pub trait Storable {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + JsonSchema> Storable for T {}

/// The macros call it for the type of each field.
pub const fn storable<T: Storable>() {}
