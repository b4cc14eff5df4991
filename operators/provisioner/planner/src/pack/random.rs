//! A xorshift generator. It is our own, and its seed is fixed, so that a plan never changes with a dependency.

pub(super) struct Random(u64);

impl Random {
    pub(super) fn new() -> Self {
        Self(0x9e37_79b9_7f4a_7c15)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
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
