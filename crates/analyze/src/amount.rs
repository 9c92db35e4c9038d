use std::cmp::Reverse;
use std::iter::Sum;
use std::ops::AddAssign;

/// A number of samples, and how much of their event they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// The samples.
    pub samples: u64,
    /// The sum of their weights.
    pub weight: u64,
}

impl Amount {
    /// Its part of `whole`, from 0 to 1.
    pub fn share_of(self, whole: Self) -> f64 {
        match whole {
            Self { samples: 0, .. } => 0.0,
            Self { weight: 0, samples } => self.samples as f64 / samples as f64,
            Self { weight, .. } => self.weight as f64 / weight as f64,
        }
    }

    /// A key that sorts the largest first.
    pub fn descending(self) -> Reverse<(u64, u64)> {
        Reverse((self.weight, self.samples))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        // Weights come from a file, and can be anything. Folded stacks count bytes as samples.
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

impl Sum for Amount {
    fn sum<Amounts: Iterator<Item = Self>>(amounts: Amounts) -> Self {
        amounts.fold(Self::default(), |mut sum, amount| {
            sum += amount;
            sum
        })
    }
}
