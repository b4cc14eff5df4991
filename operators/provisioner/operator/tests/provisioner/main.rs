//! The provisioner's binary, on the real control plane and on files.

mod live;
