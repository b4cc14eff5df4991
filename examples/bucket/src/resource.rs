//! The Bucket resource.

/// A bucket in an object store outside the cluster. It is deleted with this resource, once it is empty.
#[seaworthy::resource(
    group = "examples.seaworthy.dev",
    version = "v1",
    kind = "Bucket",
    namespaced,
    status = "BucketStatus"
)]
pub(crate) struct BucketSpec {
    /// Its name in the store, which all namespaces share.
    #[schemars(pattern(r"^[a-z0-9][-a-z0-9]{1,61}[a-z0-9]$"))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "it cannot be changed"}]))]
    pub(crate) name: String,
    /// How many gigabytes it may hold.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub(crate) quota: u32,
}

/// What the operator reports, beside the conditions.
#[seaworthy::schema]
pub(crate) struct BucketStatus {
    /// How many gigabytes it holds.
    pub(crate) used: u32,
}
