//! The attribute macros that `seaworthy` re-exports, so that an operator needs no other dependency.

mod mistakes;

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput};

/// Makes a struct the spec of a custom resource.
///
/// The arguments are those of kube's `#[kube(...)]`, and the struct gets what [`macro@schema`]
/// gives. kube's `validation` needs kube and schemars as direct dependencies, so use
/// `Controller::rule` for a CEL rule on the whole object. A rule on one field is
/// `#[schemars(extend("x-kubernetes-validations" = [{"rule": "..."}]))]`.
///
/// The framework adds its conditions to the status by itself. A `status = "..."` type of your own
/// is for the other fields, and is `None` until its required ones have been set.
#[proc_macro_attribute]
pub fn resource(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let arguments = proc_macro2::TokenStream::from(arguments);
    let item = proc_macro2::TokenStream::from(item);
    let checked = parse("resource", &item)
        .and_then(|input| mistakes::in_resource(&arguments, &input).map(|()| input));
    let field_checks = match checked {
        Ok(input) => mistakes::field_checks(&input),
        Err(mistake) => return refuse(&mistake, &item),
    };
    let schema = schema_attributes();
    quote! {
        #field_checks
        #[derive(::seaworthy::kube::CustomResource)]
        #[kube(crates(
            kube_core = "::seaworthy::kube::core",
            k8s_openapi = "::seaworthy::k8s_openapi",
            schemars = "::seaworthy::schemars",
            serde = "::seaworthy::serde",
            serde_json = "::seaworthy::serde_json"
        ))]
        #[kube(#arguments)]
        #schema
        #[serde(rename_all = "camelCase")]
        #item
    }
    .into()
}

/// Makes a struct or an enum usable inside a custom resource.
///
/// It derives `Clone`, `Debug`, `Serialize`, `Deserialize` and `JsonSchema`. A struct's fields are
/// written in camelCase and an enum's variants as they stand, by the conventions of Kubernetes.
#[proc_macro_attribute]
pub fn schema(arguments: TokenStream, item: TokenStream) -> TokenStream {
    if !arguments.is_empty() {
        return quote!(::core::compile_error!("`schema` takes no arguments");).into();
    }
    let item = proc_macro2::TokenStream::from(item);
    let checked =
        parse("schema", &item).and_then(|input| mistakes::in_schema(&input).map(|()| input));
    let input = match checked {
        Ok(input) => input,
        Err(mistake) => return refuse(&mistake, &item),
    };
    let is_struct = matches!(input.data, Data::Struct(_));
    let casing = is_struct.then(|| quote!(#[serde(rename_all = "camelCase")]));
    let field_checks = mistakes::field_checks(&input);
    let schema = schema_attributes();
    quote!(#field_checks #schema #casing #item).into()
}

fn parse(attribute: &str, item: &proc_macro2::TokenStream) -> syn::Result<DeriveInput> {
    syn::parse2(item.clone()).map_err(|error| {
        let message = format!("put #[seaworthy::{attribute}] on a struct or an enum: {error}");
        syn::Error::new(error.span(), message)
    })
}

/// The item stays, so that its uses cause no further errors.
fn refuse(mistake: &syn::Error, item: &proc_macro2::TokenStream) -> TokenStream {
    let error = mistake.to_compile_error();
    quote!(#error #item).into()
}

fn schema_attributes() -> proc_macro2::TokenStream {
    quote! {
        #[derive(
            Clone,
            Debug,
            ::seaworthy::serde::Serialize,
            ::seaworthy::serde::Deserialize,
            ::seaworthy::schemars::JsonSchema
        )]
        #[serde(crate = "::seaworthy::serde")]
        #[schemars(crate = "::seaworthy::schemars")]
    }
}
