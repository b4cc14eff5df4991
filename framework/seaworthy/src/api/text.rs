//! Text that goes into status, events and logs: bounded, on one line, and hashed where only identity matters.

use std::error::Error;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

pub(crate) use seaworthy_readiness::conditions::{
    valid_message as message, valid_reason as reason,
};
use sha2::{Digest, Sha256};

use super::stop::Origin;

/// An error and its causes, without those that the error already quotes.
pub(crate) fn chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    let causes = error.source().into_iter().flat_map(sources);
    for cause in causes.filter(|cause| !cause.is::<Origin>()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// `error`, its source, and so on. A source can lead back to itself, so their number is limited.
pub(super) fn sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source()).take(64)
}

/// 128 bits of SHA-256, in hex. These are stored in clusters, so the function must never change.
pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest_bytes(bytes))
}

/// As [`digest`], for what is only kept in memory.
pub(crate) fn digest_bytes(bytes: impl AsRef<[u8]>) -> [u8; 16] {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|index| digest[index])
}

/// A hash for comparing values within this process. Its key is random, so nobody can craft a collision.
pub(crate) fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_stable() {
        assert_eq!(digest("abc"), "ba7816bf8f01cfea414140de5dae2223");
    }
}
