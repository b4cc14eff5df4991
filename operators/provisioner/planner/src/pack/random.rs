//! A xorshift generator. It is our own, so that a plan never changes with a dependency.

pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn seeded(seed: u64) -> Self {
        Self((seed << 1 | 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % bound
    }

    /// A factor from 1 to `1 + spread`.
    pub(super) fn factor(&mut self, spread: f64) -> f64 {
        1.0 + spread * self.below(1024) as f64 / 1024.0
    }
}
