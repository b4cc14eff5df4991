//! Says what to do about the usual mistakes in a type that has one of the attributes.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, Fields};

/// What both attributes derive.
const DERIVED: [&str; 5] = ["Clone", "Debug", "Deserialize", "JsonSchema", "Serialize"];

/// The options of serde and schemars under which a field's own type needs none of their traits.
const SUBSTITUTES: [&str; 11] = [
    "deserialize_with",
    "from",
    "into",
    "remote",
    "schema_with",
    "serialize_with",
    "skip",
    "skip_deserializing",
    "skip_serializing",
    "try_from",
    "with",
];

pub(crate) fn in_resource(arguments: &TokenStream, item: &DeriveInput) -> syn::Result<()> {
    // A further `#[kube(...)]` on the struct may have the rest.
    let mut given = words(arguments.clone());
    given.extend(words_in(&item.attrs, &["kube"]));
    let missing: Vec<&str> = ["group", "version", "kind"]
        .into_iter()
        .filter(|name| !given.iter().any(|word| word == name))
        .collect();
    if !missing.is_empty() {
        let message = format!(
            "this resource needs its `{}`, as in #[seaworthy::resource(group = \"example.com\", \
             version = \"v1\", kind = \"Shop\", namespaced)]",
            missing.join("` and `")
        );
        return Err(Error::new(item.ident.span(), message));
    }
    if matches!(&item.data, Data::Struct(spec) if matches!(spec.fields, Fields::Unit)) {
        let name = &item.ident;
        let message =
            format!("a spec is an object, even with no fields: write `struct {name} {{}}`");
        return Err(Error::new(name.span(), message));
    }
    repeated_derives("resource", &["CustomResource"], item)
}

pub(crate) fn in_schema(item: &DeriveInput) -> syn::Result<()> {
    repeated_derives("schema", &[], item)
}

/// Code that fails to compile, at the field, if a field's type cannot be stored.
pub(crate) fn field_checks(item: &DeriveInput) -> TokenStream {
    if !item.generics.params.is_empty() || has_substitute(&item.attrs) {
        return TokenStream::new();
    }
    let fields: Vec<&Field> = match &item.data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data
            .variants
            .iter()
            .filter(|variant| !has_substitute(&variant.attrs))
            .flat_map(|variant| &variant.fields)
            .collect(),
        Data::Union(_) => Vec::new(),
    };
    let names_self = |field: &Field| words(field.ty.to_token_stream()).contains(&"Self".to_owned());
    let checks = fields
        .into_iter()
        .filter(|field| !has_substitute(&field.attrs) && !names_self(field))
        .map(|Field { ty, .. }| quote_spanned!(ty.span()=> ::seaworthy::__storable::<#ty>();));
    quote!(
        #[allow(deprecated)]
        const _: () = { #(#checks)* };
    )
}

fn repeated_derives(attribute: &str, further: &[&str], item: &DeriveInput) -> syn::Result<()> {
    let repeated: Vec<String> = words_in(&item.attrs, &["derive"])
        .into_iter()
        .filter(|word| DERIVED.iter().chain(further).any(|derived| word == derived))
        .collect();
    if repeated.is_empty() {
        return Ok(());
    }
    let message = format!(
        "#[seaworthy::{attribute}] derives `{}` itself: remove that from #[derive(...)]",
        repeated.join("`, `")
    );
    Err(Error::new(item.ident.span(), message))
}

/// Whether what has these attributes may be stored as another type, or not at all.
fn has_substitute(attributes: &[Attribute]) -> bool {
    let is_conditional = |attribute: &Attribute| {
        attribute.path().is_ident("cfg") || attribute.path().is_ident("cfg_attr")
    };
    let options = words_in(attributes, &["serde", "schemars"]);
    attributes.iter().any(is_conditional)
        || !words_in(attributes, &["serde_as"]).is_empty()
        || options.iter().any(|word| SUBSTITUTES.contains(&&**word))
}

/// The identifiers in the attributes that have one of these names.
fn words_in(attributes: &[Attribute], names: &[&str]) -> Vec<String> {
    attributes
        .iter()
        .filter(|attribute| names.iter().any(|name| attribute.path().is_ident(name)))
        .flat_map(|attribute| words(attribute.meta.to_token_stream()))
        .collect()
}

fn words(tokens: TokenStream) -> Vec<String> {
    let within = |token| match token {
        TokenTree::Ident(word) => vec![word.to_string()],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(within).collect()
}
